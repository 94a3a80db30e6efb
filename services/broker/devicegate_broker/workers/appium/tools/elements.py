"""Finding elements, and reading and typing their text."""

import msgspec

from devicegate_broker.workers.appium.client import segment
from devicegate_broker.workers.appium.driver import Driver, element_path
from devicegate_broker.workers.appium.registry import Tool, about_element, field, need
from devicegate_broker.workers.interface import Arguments

STRATEGIES = [
    "accessibility id",
    "id",
    "-ios predicate string",
    "-ios class chain",
    "-android uiautomator",
    "xpath",
    "name",
    "class name",
    "css selector",
]


@Tool(
    "appium_find_element",
    "Give the first match's id, for use as elementUUID. xpath is the slowest.",
    {"strategy": {"type": "string", "enum": STRATEGIES}, "selector": {"type": "string"}},
    required=["strategy", "selector"],
    read_only=True,
)
async def find_element(driver: Driver, arguments: Arguments) -> str:
    element_id = await driver.find(arguments["strategy"], arguments["selector"])
    return about_element(element_id, "Found. Pass this id as elementUUID.")


@Tool(
    "appium_get_text",
    "Read an element's text.",
    {"elementUUID": {"type": "string"}},
    required=["elementUUID"],
    read_only=True,
)
async def get_text(driver: Driver, arguments: Arguments) -> str:
    text = await driver.get(element_path(arguments["elementUUID"]) + "/text", object)
    return about_element(arguments["elementUUID"], "It has no text." if text in (None, "") else f"Text: {text}")


@Tool(
    "appium_get_element_attribute",
    "Read an attribute, such as enabled, checked or value.",
    {"elementUUID": {"type": "string"}, "attribute": {"type": "string"}},
    required=["elementUUID", "attribute"],
    read_only=True,
)
async def get_element_attribute(driver: Driver, arguments: Arguments) -> str:
    element_id, name = arguments["elementUUID"], arguments["attribute"].strip()
    value = await driver.get(f"{element_path(element_id)}/attribute/{segment(name, 'attribute')}", object)
    if value is None:
        return about_element(element_id, f"{name} is not set.")
    return about_element(
        element_id, f"{name}: {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
    )


@Tool("appium_get_active_element", "Give the focused element's id.", read_only=True)
async def get_active_element(driver: Driver, arguments: Arguments) -> str:
    element_id = driver.element_id(await driver.send("GET", "/element/active", None, acts=False))
    return about_element(element_id, "It has the focus.")


@Tool(
    "appium_set_value",
    "Type into an element. Android replaces its text; iOS adds to it.",
    {
        "elementUUID": {"type": "string"},
        "text": {"type": "string"},
        "w3cActions": field("boolean", "Send keys to the focus instead."),
    },
    required=["text"],
)
async def set_value(driver: Driver, arguments: Arguments) -> str:
    if arguments.get("w3cActions"):
        presses = [{"type": motion, "value": key} for key in arguments["text"] for motion in ("keyDown", "keyUp")]
        if presses:
            await driver.perform({"type": "key", "id": "keyboard", "actions": presses})
        return "Sent the keys to whatever has the focus."
    need(arguments, "Typing without w3cActions", "elementUUID")
    await driver.post(element_path(arguments["elementUUID"]) + "/value", {"text": arguments["text"]})
    return about_element(arguments["elementUUID"], "Typed the text.")
