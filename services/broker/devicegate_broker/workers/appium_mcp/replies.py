"""appium-mcp's tool results, read no deeper than needed and cleared of what belongs to its host."""

import re

import msgspec

from devicegate.results import text_result

_RECORDING = re.compile(r"Screen recording saved to: (?:.*[\\/])?(.+)")
_VISION_IMAGE = re.compile(r" Vision image: [^\n]*$")


class _Resource(msgspec.Struct):
    uri: str = ""


class _Block(msgspec.Struct):
    """`text` and `data` can run to megabytes, so they stay views of the response."""

    type: str = ""
    text: msgspec.Raw = msgspec.Raw()
    data: msgspec.Raw = msgspec.Raw()
    resource: _Resource | None = None

    @property
    def is_embedded_page(self) -> bool:
        return self.resource is not None and self.resource.uri.startswith("ui://")


class Reply(msgspec.Struct, rename="camel"):
    content: list[_Block] = []
    is_error: bool | None = None
    structured_content: msgspec.Raw = msgspec.Raw()

    @property
    def text(self) -> str:
        return "\n".join(_string(block.text) for block in self.content if block.type == "text")

    @property
    def image(self) -> msgspec.Raw | None:
        """The first image's data, still as JSON."""
        return next((block.data for block in self.content if block.type == "image"), None)

    def for_caller(self, whole: msgspec.Raw, tool: str, worker: str) -> bytes:
        """`whole` is what this was read from, with the fields that we pass on unread."""
        if tool == "appium_screen_recording" and (saved := _RECORDING.match(self.text)):
            return text_result(f"The recording is on worker '{worker}' as {saved[1]}. Its operator can fetch it.")
        if tool == "appium_ai" and _VISION_IMAGE.search(self.text):
            return text_result(_VISION_IMAGE.sub("", self.text))
        # Clients that see structuredContent hide the images beside it.
        hides_image = bool(self.structured_content) and self.image is not None
        # An embedded page repeats the text, and can hold a worker path or a shortened session id that nobody replaces.
        if not hides_image and not any(block.is_embedded_page for block in self.content):
            return bytes(whole)
        fields = msgspec.json.decode(whole, type=dict[str, msgspec.Raw])
        content = msgspec.json.decode(fields["content"], type=list[msgspec.Raw])
        kept = [raw for raw, block in zip(content, self.content, strict=True) if not block.is_embedded_page]
        if hides_image:
            del fields["structuredContent"]
        return msgspec.json.encode({**fields, "content": kept})


read_reply = msgspec.json.Decoder(Reply).decode


def _string(raw: msgspec.Raw) -> str:
    try:
        return msgspec.json.decode(raw, type=str)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""
