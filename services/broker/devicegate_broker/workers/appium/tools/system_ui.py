"""What sits around an app's own screen: keys, the keyboard, the clipboard, alerts and web views."""

import base64

from devicegate.refusal import Refusal, quoted
from devicegate.results import json_result
from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.registry import Tool, field
from devicegate_broker.workers.interface import Arguments

# Each key's number in Android's KeyEvent.
_KEY_CODES = {
    "BACK": 4,
    "HOME": 3,
    "APP_SWITCH": 187,
    "VOLUME_UP": 24,
    "VOLUME_DOWN": 25,
    "UP": 19,
    "DOWN": 20,
    "LEFT": 21,
    "RIGHT": 22,
    "MENU": 82,
    "PLAY_PAUSE": 85,
    "SELECT": 23,
}


@Tool(
    "appium_mobile_press_key",
    "Press a hardware key. Give key or keyCode.",
    {
        "key": field("string", "An iPhone has only HOME and VOLUME_*.", enum=list(_KEY_CODES)),
        "keyCode": field("integer", "Android: overrides key."),
        "isLongPress": field("boolean", "Android."),
    },
)
async def press_key(driver: Driver, arguments: Arguments) -> str:
    key, code = arguments.get("key"), arguments.get("keyCode")
    if key is None and code is None:
        raise Refusal("invalid_argument", "Give key or keyCode.")
    if driver.choose(android=True, ios=False):
        code = _KEY_CODES[arguments["key"]] if code is None else code
        await driver.execute("pressKey", {"keycode": code, "isLongPress": arguments.get("isLongPress", False)})
        return f"Pressed key code {code}."
    if key is None or key in ("BACK", "APP_SWITCH"):
        raise Refusal("unsupported", f"iOS has no {key or 'keyCode'}. Give another key, such as HOME.")
    await driver.execute("pressButton", {"name": key.replace("_", "").lower()})
    return f"Pressed {key}."


keyboard = Tool(
    "appium_mobile_keyboard",
    "Hide the keyboard, or tell if it shows.",
    {"keys": field("array", "iOS: keys that hide it, such as done.", items={"type": "string"})},
)


@keyboard.action("hide")
async def hide_keyboard(driver: Driver, arguments: Arguments) -> str:
    await driver.execute("hideKeyboard", driver.choose({}, {"keys": arguments.get("keys") or None}))
    return "The keyboard is hidden."


@keyboard.action("is_shown")
async def is_keyboard_shown(driver: Driver, arguments: Arguments) -> bytes:
    return json_result({"keyboardShown": await driver.query("isKeyboardShown", {}, bool)})


clipboard = Tool(
    "appium_mobile_clipboard",
    "Read or set the clipboard's text. A real iPhone needs WebDriverAgent in front.",
    {"content": field("string", "For set.")},
)


@clipboard.action("get")
async def get_clipboard(driver: Driver, arguments: Arguments) -> str:
    encoded = await driver.execute("getClipboard", acts=False)
    try:
        text = base64.b64decode(encoded or "").decode(errors="replace")
    except (ValueError, TypeError):
        raise Refusal("device_error", "The driver's answer is not a clipboard's content. Try again.") from None
    return f"Clipboard content: {text}" if text else "Clipboard is empty."


@clipboard.action("set", needs=["content"])
async def set_clipboard(driver: Driver, arguments: Arguments) -> str:
    content = base64.b64encode(arguments["content"].encode()).decode()
    await driver.execute("setClipboard", {"content": content, "contentType": "plaintext"})
    return "Set the clipboard."


alert = Tool(
    "appium_alert",
    "Answer or read a system alert.",
    {"buttonLabel": field("string", "Which button to press.")},
)


@alert.action("dismiss")
@alert.action("accept")
async def answer_alert(driver: Driver, arguments: Arguments) -> str:
    action, label = arguments["action"], {"buttonLabel": arguments.get("buttonLabel", "").strip() or None}
    await driver.execute(*driver.choose((f"{action}Alert", label), ("alert", {"action": action} | label)))
    return f"{action.capitalize()}ed the alert."


@alert.action("get_text")
async def alert_text(driver: Driver, arguments: Arguments) -> str:
    text = await driver.get("/alert/text", object)
    # XCUITest's answer in a web view.
    if text is None:
        raise Refusal("not_found", "No alert with text is open.")
    return f'Alert text: "{text}"'


context = Tool(
    "appium_context",
    "List or switch native and web contexts.",
    {"context": field("string", "switch: NATIVE_APP or a listed name.")},
)


@context.action("list")
async def list_contexts(driver: Driver, arguments: Arguments) -> bytes:
    current = await driver.get("/context", object)
    return json_result({"current": current, "contexts": await driver.get("/contexts", list[object])})


@context.action("switch", needs=["context"])
async def switch_context(driver: Driver, arguments: Arguments) -> str:
    wanted = arguments["context"].strip()
    # Listing also makes the driver find web views. With `fullContextList`, XCUITest lists objects.
    listed = await driver.get("/contexts", list[object])
    names = [str(each.get("id") if isinstance(each, dict) else each) for each in listed]
    if wanted not in names:
        raise Refusal("not_found", f"There is no context {quoted(wanted)}. There are: {', '.join(names)}.")
    await driver.post("/context", {"name": wanted})
    return f"The context is now {wanted}."
