"""Finding elements, and reading and typing their text."""

from devicegate_broker.workers.appium.driver import Driver, element_path
from devicegate_broker.workers.appium.registry import ELEMENT, Tool, about_element, field, need
from devicegate_broker.workers.interface import Arguments

LOCATOR = {
    "strategy": field(
        "string",
        "`accessibility id` and `id` are the fastest, and `xpath` the slowest. `css selector` is for web views.",
        enum=[
            "accessibility id",
            "id",
            "-ios predicate string",
            "-ios class chain",
            "-android uiautomator",
            "xpath",
            "name",
            "class name",
            "css selector",
        ],
    ),
    "selector": field("string", "What to look for, in the strategy's own syntax."),
}


@Tool(
    "appium_find_element",
    "Find the first element on the screen that matches, and give the id that other tools take as elementUUID.",
    LOCATOR,
    required=["strategy", "selector"],
    read_only=True,
)
async def find_element(driver: Driver, arguments: Arguments) -> str:
    element_id = await driver.find(arguments["strategy"], arguments["selector"])
    return about_element(element_id, "Found. Pass this id as elementUUID.")


@Tool("appium_get_text", "Read an element's text.", {"elementUUID": ELEMENT}, required=["elementUUID"], read_only=True)
async def get_text(driver: Driver, arguments: Arguments) -> str:
    text = await driver.get(element_path(arguments["elementUUID"]) + "/text", object)
    return about_element(arguments["elementUUID"], "It has no text." if text in (None, "") else f"Text: {text}")


@Tool(
    "appium_set_value",
    "Type text into an element. Android replaces what the field held, and iOS adds to it.",
    {
        "elementUUID": ELEMENT,
        "text": field("string", "What to type."),
        "w3cActions": field("boolean", "Send key presses to whatever has the focus. elementUUID is then not used."),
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
