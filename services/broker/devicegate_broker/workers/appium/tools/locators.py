"""Selectors for the elements on the screen that a person could use."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, NoReturn
from xml.parsers import expat

import msgspec

from devicegate.refusal import Refusal
from devicegate.results import text_result
from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.registry import Tool
from devicegate_broker.workers.interface import Arguments

_USABLE_TAG = re.compile(
    r"Button|EditText|CheckBox|Switch|TextView|XCUIElementType(?:(?:Secure)?TextField|Image|StaticText|Cell|Link)"
)
# The attributes that tell elements apart, the most stable first.
_NAMING = ("name", "content-desc", "resource-id", "id", "label", "text", "value")
_UI_SELECTOR_METHODS = {"resource-id": "resourceId", "content-desc": "description", "text": "text"}
_PREDICATE_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


class _Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    # Among the elements with its tag, in the page's order, from 1.
    position: int


class _Page:
    """Read in one pass, so that whether a value is unique is a look-up and not a search."""

    def __init__(self, source: str) -> None:
        self.usable: list[_Element] = []
        self.tags: Counter[str] = Counter()
        self._anywhere: Counter[tuple[str, str]] = Counter()
        self._by_tag: Counter[tuple[str, str, str]] = Counter()
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._add
        # Entities can be declared only in a DOCTYPE, and no native driver writes one.
        parser.StartDoctypeDeclHandler = _refuse_page
        try:
            parser.Parse(source.lstrip("\ufeff \t\r\n"), True)
        except expat.ExpatError:
            _refuse_page()

    def unique_anywhere(self, element: _Element) -> dict[str, str]:
        return {name: value for name, value in _names(element) if self._anywhere[name, value] == 1}

    def unique_for_tag(self, element: _Element) -> dict[str, str]:
        return {name: value for name, value in _names(element) if self._by_tag[element.tag, name, value] == 1}

    def _add(self, tag: str, attributes: dict[str, str]) -> None:
        self.tags[tag] += 1
        element = _Element(tag, attributes, self.tags[tag])
        for name, value in _names(element):
            self._anywhere[name, value] += 1
            self._by_tag[tag, name, value] += 1
        if _USABLE_TAG.search(tag) or "true" in (attributes.get("clickable"), attributes.get("focusable")):
            self.usable.append(element)


def _refuse_page(*_: object) -> NoReturn:
    message = "The page source is not plain XML. In a web view, switch to NATIVE_APP or read appium_get_page_source."
    raise Refusal("unsupported", message)


def _names(element: _Element) -> Iterator[tuple[str, str]]:
    return ((name, value) for name in _NAMING if (value := element.attributes.get(name)))


def _xpath_literal(text: str) -> str:
    """XPath 1.0 has no escapes."""
    if '"' not in text:
        return f'"{text}"'
    if "'" not in text:
        return f"'{text}'"
    return 'concat("' + text.replace('"', '", \'"\', "') + '")'


def _xpath(page: _Page, element: _Element) -> str:
    step = f'*[name()="{element.tag}"]' if ":" in element.tag else element.tag
    for name, value in page.unique_for_tag(element).items():
        if "/UIA" not in value:  # XCUITest rewrites this as an old class name, even between quotes.
            return f"//{step}[@{name}={_xpath_literal(value)}]"
    return f"(//{step})[{element.position}]"


def _android_locators(page: _Page, element: _Element) -> Iterator[tuple[str, str]]:
    unique = page.unique_anywhere(element)
    if "content-desc" in unique:
        yield "accessibility id", unique["content-desc"]
    # The driver puts the app's package before any other id, and then misses a Compose or React Native test id.
    if ":id/" in unique.get("resource-id", ""):
        yield "id", unique["resource-id"]
    for name, value in unique.items():
        # The driver's parser does not follow Java's escapes, so text that needs one is left to XPath.
        if name in _UI_SELECTOR_METHODS and value.isprintable() and not {'"', "\\"} & set(value):
            yield "-android uiautomator", f'new UiSelector().{_UI_SELECTOR_METHODS[name]}("{value}")'
            break


def _ios_locators(page: _Page, element: _Element) -> Iterator[tuple[str, str]]:
    if name := page.unique_anywhere(element).get("name"):
        yield "accessibility id", name
    for name, value in page.unique_for_tag(element).items():
        test = f'{name} == "{value.translate(_PREDICATE_ESCAPES)}"'
        yield "-ios predicate string", f'type == "{element.tag}" AND {test}'
        yield "-ios class chain", f"**/{element.tag}[`{test.replace('`', '``')}`]"
        break


_NATIVE_LOCATORS = {"android": _android_locators, "ios": _ios_locators}


def _described(page: _Page, element: _Element, platform: str) -> dict[str, object]:
    attribute = element.attributes.get
    locators = dict(_NATIVE_LOCATORS[platform](page, element)) if platform in _NATIVE_LOCATORS else {}
    if page.tags[element.tag] == 1 and element.tag == (attribute("class") or attribute("type")):
        locators["class name"] = element.tag
    return {
        "tagName": element.tag,
        "locators": locators | {"xpath": _xpath(page, element)},
        "text": attribute("text") or attribute("label") or "",
        "contentDesc": attribute("content-desc", ""),
        "resourceId": attribute("resource-id", ""),
        "clickable": attribute("clickable") == "true",
        "enabled": attribute("enabled") == "true",
        "displayed": (attribute("displayed") or attribute("visible")) == "true",
    }


def locators_result(source: str, platform: str) -> bytes:
    page = _Page(source)
    # One element at a time: a single call for them all would keep the interpreter from the event loop.
    listed = b",".join(msgspec.json.encode(_described(page, element, platform)) for element in page.usable)
    return text_result(f'{{"interactableElements":[{listed.decode()}]}}')


@Tool("generate_locators", "List the screen's controls and texts, each with unique selectors.", read_only=True)
async def generate_locators(driver: Driver, arguments: Arguments) -> bytes:
    return await asyncio.to_thread(locators_result, await driver.get("/source", str), driver.platform)
