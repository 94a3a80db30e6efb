"""A simulated phone that runs a notes app."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

NOTES_APP = "com.example.notes"
# The W3C key codes, and the characters that stand for them.
_BACKSPACE = "\ue003\b"
_ENTER = "\ue006\ue007\n"
_MARGIN, _ROW_HEIGHT, _LIST_TOP = 16, 48, 200

Kind = Literal["label", "field", "button"]


class PhoneSpec(NamedTuple):
    name: str
    platform: str
    version: str
    udid: str


PHONES = (
    PhoneSpec("sim-pixel-8", "android", "15", "sim-android-1"),
    PhoneSpec("sim-galaxy-s24", "android", "14", "sim-android-2"),
    PhoneSpec("sim-iphone-16", "ios", "18.2", "sim-ios-1"),
    PhoneSpec("sim-iphone-15", "ios", "17.5", "sim-ios-2"),
)


class WebDriverError(Exception):
    """One of the W3C error codes, with its message."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(message)
        self.error = error


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Widget(NamedTuple):
    name: str
    kind: Kind
    text: str
    # In points.
    box: Box
    focused: bool = False


@dataclass
class Phone:
    spec: PhoneSpec
    # App ids and their names.
    apps: dict[str, str] = field(default_factory=lambda: {NOTES_APP: "Notes"})
    clipboard: bytes = b""
    notes: list[str] = field(default_factory=list)
    draft: str = ""
    typing: bool = False
    # The note that fills the second screen.
    opened: int | None = None
    # Goes up with each change of screen, which makes the elements found before it stale.
    visit: int = 0

    @property
    def android(self) -> bool:
        return self.spec.platform == "android"

    @property
    def screen(self) -> Box:
        return Box(0, 0, 360, 800) if self.android else Box(0, 0, 390, 844)

    @property
    def pixels_per_point(self) -> int:
        return 2

    @property
    def taps_per_point(self) -> int:
        """Android's coordinates are pixels, and iOS's are points."""
        return self.pixels_per_point if self.android else 1

    def rect(self, box: Box) -> Box:
        """The box in tap coordinates."""
        return Box(*(side * self.taps_per_point for side in box))

    def widgets(self) -> list[Widget]:
        def row(top: int, width: int = self.screen.width - 2 * _MARGIN) -> Box:
            return Box(_MARGIN, top, width, _ROW_HEIGHT)

        if self.opened is not None:
            return [
                Widget("title", "label", f"Note {self.opened + 1}", row(24)),
                Widget("body", "label", self.notes[self.opened], row(80)),
                Widget("back", "button", "Back", row(140, 120)),
                Widget("delete", "button", "Delete", row(200, 120)),
            ]
        tops = range(_LIST_TOP, self.screen.height - _ROW_HEIGHT, _ROW_HEIGHT)
        newest_first = zip(reversed(range(len(self.notes))), tops, strict=False)
        return [
            Widget("title", "label", f"Notes ({len(self.notes)})", row(24)),
            Widget("note", "field", self.draft, row(80), self.typing),
            Widget("save", "button", "Save", row(140, 120)),
            *(Widget(f"note-{index + 1}", "label", self.notes[index], row(top)) for index, top in newest_first),
        ]

    def tap_at(self, x: float, y: float) -> None:
        for widget in self.widgets():
            left, top, width, height = self.rect(widget.box)
            if left <= x < left + width and top <= y < top + height:
                self.tap(widget)
                return
        self.typing = False

    def tap(self, widget: Widget) -> None:
        self.typing = widget.kind == "field"
        if widget.name == "save":
            self._save()
        elif widget.name == "back":
            self.back()
        elif widget.name == "delete" and self.opened is not None:
            del self.notes[self.opened]
            self.back()
        elif widget.name.startswith("note-"):
            self._show(int(widget.name.removeprefix("note-")) - 1)

    def type(self, keys: str) -> None:
        """Keys go to the field if it has the focus, and are lost otherwise."""
        for key in keys if self.typing else "":
            if key in _BACKSPACE:
                self.draft = self.draft[:-1]
            elif key in _ENTER:
                self._save()
            elif not "\ue000" <= key <= "\ue05d":
                self.draft += key

    def back(self) -> None:
        self.typing = False
        if self.opened is not None:
            self._show(None)

    def reset_app(self) -> None:
        self.notes, self.draft, self.typing = [], "", False
        self._show(None)

    def _save(self) -> None:
        if self.draft:
            self.notes.append(self.draft)
            self.draft = ""

    def _show(self, note: int | None) -> None:
        self.opened = note
        self.visit += 1
