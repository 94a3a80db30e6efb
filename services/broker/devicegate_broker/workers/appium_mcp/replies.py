"""appium-mcp's tool results, read no deeper than needed and cleared of what belongs to its host."""

import re

import msgspec

from devicegate.results import text_result
from devicegate_broker.workers.screenshots import base64_text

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


class _Outline(msgspec.Struct, rename="camel"):
    content: list[_Block] = []
    is_error: bool | None = None
    structured_content: msgspec.Raw = msgspec.Raw()


_decode_outline = msgspec.json.Decoder(_Outline).decode


class Reply:
    """Raises msgspec.DecodeError for what is not a tool result."""

    def __init__(self, result: msgspec.Raw) -> None:
        self._result = result
        self._outline = _decode_outline(result)
        self.failed = bool(self._outline.is_error)

    @property
    def text(self) -> str:
        return "\n".join(_string(block.text) for block in self._outline.content if block.type == "text")

    @property
    def image(self) -> str:
        """The first image in base64, or nothing."""
        return next((base64_text(block.data) for block in self._outline.content if block.type == "image"), "")

    def for_caller(self, tool: str, worker: str) -> bytes:
        if tool == "appium_screen_recording" and (saved := _RECORDING.match(self.text)):
            return text_result(f"The recording is on worker '{worker}' as {saved[1]}. Its operator can fetch it.")
        if tool == "appium_ai" and _VISION_IMAGE.search(self.text):
            return text_result(_VISION_IMAGE.sub("", self.text))
        blocks = self._outline.content
        # Clients that see structuredContent hide the images beside it.
        hides_image = bool(self._outline.structured_content) and any(block.type == "image" for block in blocks)
        # An embedded page repeats the text, and can hold a worker path or a shortened session id that nobody replaces.
        if not hides_image and not any(block.is_embedded_page for block in blocks):
            return bytes(self._result)
        fields = msgspec.json.decode(self._result, type=dict[str, msgspec.Raw])
        content = msgspec.json.decode(fields["content"], type=list[msgspec.Raw])
        kept = [raw for raw, block in zip(content, blocks, strict=True) if not block.is_embedded_page]
        if hides_image:
            del fields["structuredContent"]
        return msgspec.json.encode({**fields, "content": kept})


def _string(raw: msgspec.Raw) -> str:
    try:
        return msgspec.json.decode(raw, type=str)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""
