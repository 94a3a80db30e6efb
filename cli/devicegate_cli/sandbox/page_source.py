"""A simulated phone's screen as the XML of UiAutomator2 or XCUITest, and locators over it."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from devicegate_cli.sandbox.phone import NOTES_APP, Box, Phone, WebDriverError, Widget

_ANDROID_CLASSES = {"label": "TextView", "field": "EditText", "button": "Button"}
_IOS_TYPES = {"label": "StaticText", "field": "TextField", "button": "Button"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CONTAINS = re.compile(r"""(//[\w.*]+)\[contains\(@([\w-]+), ?(['"])([^'"]*)\3\)\]""")


def attributes(phone: Phone, widget: Widget) -> dict[str, str]:
    text = _NOT_XML.sub("?", widget.text)
    if phone.android:
        return {
            "class": f"android.widget.{_ANDROID_CLASSES[widget.kind]}",
            "package": NOTES_APP,
            "text": text,
            "content-desc": widget.name,
            "resource-id": f"{NOTES_APP}:id/{widget.name}",
            "clickable": str(widget.name not in ("title", "body")).lower(),
            "focused": str(widget.focused).lower(),
            "displayed": "true",
            **_placement(phone, widget.box),
        }
    return {
        "type": f"XCUIElementType{_IOS_TYPES[widget.kind]}",
        "name": widget.name,
        "label": "" if widget.kind == "field" else text,
        "value": text,
        "visible": "true",
        "accessible": "true",
        **_placement(phone, widget.box),
    }


def class_name(phone: Phone, widget: Widget) -> str:
    return attributes(phone, widget)["class" if phone.android else "type"]


def page_source(phone: Phone) -> str:
    root, _ = _tree(phone)
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode")


def find(phone: Phone, strategy: str, selector: str) -> list[Widget]:
    match strategy:
        case "accessibility id" | "name":
            return [widget for widget in phone.widgets() if widget.name == selector]
        case "id":
            name = selector.removeprefix(f"{NOTES_APP}:id/") if phone.android else selector
            return [widget for widget in phone.widgets() if widget.name == name]
        case "class name":
            return [widget for widget in phone.widgets() if class_name(phone, widget) == selector]
        case "xpath":
            return _by_xpath(phone, selector)
    raise WebDriverError("invalid selector", f"Locator strategy '{strategy}' is not supported by a simulated phone")


def _by_xpath(phone: Phone, xpath: str) -> list[Widget]:
    if nth := re.fullmatch(r"\((//.+)\)\[([1-9]\d{0,3})\]", xpath):
        return _by_xpath(phone, nth[1])[int(nth[2]) - 1 :][:1]
    root, widgets = _tree(phone)
    document = Element("document")
    document.append(root)
    try:
        if contains := _CONTAINS.fullmatch(xpath):
            path, name, _, part = contains.groups()
            nodes = [node for node in document.iterfind("." + path) if part in node.get(name, "")]
        else:
            nodes = document.findall("." + xpath if xpath.startswith("/") else xpath)
    except (SyntaxError, KeyError, TypeError):  # ElementTree raises each of them for a path that it cannot parse.
        raise WebDriverError("invalid selector", "A simulated phone knows XPath like //Class[@name='value']") from None
    return [widgets[node] for node in nodes if node in widgets]


def _placement(phone: Phone, box: Box) -> dict[str, str]:
    x, y, width, height = rect = phone.rect(box)
    if phone.android:
        return {"enabled": "true", "bounds": f"[{x},{y}][{x + width},{y + height}]"}
    return {"enabled": "true", **{name: str(side) for name, side in rect._asdict().items()}}


def _tree(phone: Phone) -> tuple[Element, dict[Element, Widget]]:
    if phone.android:
        root, tag = Element("hierarchy", rotation="0"), "android.widget.FrameLayout"
        identity = {"class": tag, "package": NOTES_APP}
    else:
        root, tag = Element("AppiumAUT"), "XCUIElementTypeApplication"
        identity = {"type": tag, "name": "Notes", "bundleId": NOTES_APP}
    app = SubElement(root, tag, identity | _placement(phone, phone.screen))
    return root, {
        SubElement(app, class_name(phone, widget), {"index": str(index)} | attributes(phone, widget)): widget
        for index, widget in enumerate(phone.widgets())
    }
