"""The device itself: its lock, location, facts, files, orientation and driver settings."""

import base64
from typing import Any

from devicegate.refusal import Refusal
from devicegate.results import json_result
from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.registry import Tool, field, given
from devicegate_broker.workers.interface import Arguments

control = Tool(
    "appium_mobile_device_control",
    "Lock, unlock, shake (iOS simulator) or open notifications (Android).",
    {"seconds": field("integer", "lock: unlock after this long.", minimum=1)},
)
control.command("lock", "Locked the device.", android="lock", ios="lock", passes=["seconds"])
control.command("unlock", "Unlocked the device.", android="unlock", ios="unlock")
control.command("shake", "Shook the device.", ios="shake")
control.command("open_notifications", "Opened the notifications.", android="openNotifications")

geolocation = Tool(
    "appium_geolocation",
    "Read, set or reset the GPS position.",
    {
        "latitude": field("number", "Degrees.", minimum=-90, maximum=90),
        "longitude": field("number", "Degrees.", minimum=-180, maximum=180),
        "altitude": field("number", "Android: metres."),
    },
)


@geolocation.action("get")
async def get_location(driver: Driver, arguments: Arguments) -> bytes:
    return json_result(await driver.execute(driver.choose("getGeolocation", "getSimulatedLocation"), acts=False))


@geolocation.action("set", needs=["latitude", "longitude"])
async def set_location(driver: Driver, arguments: Arguments) -> str:
    position = given(arguments, "latitude", "longitude", *driver.choose(["altitude"], []))
    await driver.execute(driver.choose("setGeolocation", "setSimulatedLocation"), position)
    return f"Set {', '.join(f'{name}={value}' for name, value in position.items())}."


@geolocation.action("reset")
async def reset_location(driver: Driver, arguments: Arguments) -> str:
    for command in driver.choose(["resetGeolocation", "refreshGpsCache"], ["resetSimulatedLocation"]):
        await driver.execute(command)
    return "Reset the position."


info = Tool(
    "appium_mobile_device_info",
    "Read device facts, battery or time.",
    {"format": field("string", "time: a Day.js format. Default ISO 8601.")},
    read_only=True,
)
# BatteryManager's and UIDevice.BatteryState's numbers.
_ANDROID_BATTERY = {2: "charging", 3: "discharging", 4: "not charging", 5: "full"}
_IOS_BATTERY = {1: "unplugged", 2: "charging", 3: "full"}


@info.action("info")
async def device_facts(driver: Driver, arguments: Arguments) -> bytes:
    return json_result(await driver.execute("deviceInfo", acts=False))


@info.action("battery")
async def battery(driver: Driver, arguments: Arguments) -> bytes:
    platform, states = driver.choose(("Android", _ANDROID_BATTERY), ("iOS", _IOS_BATTERY))
    reading = await driver.query("batteryInfo", {}, dict[str, Any])
    level, state = reading.get("level"), reading.get("state")
    # A simulator has no battery, and says -1.
    percent = f"{level:.0%}" if isinstance(level, int | float) and level >= 0 else "unknown"
    named = states.get(state, "unknown") if isinstance(state, int) else "unknown"
    return json_result({"platform": platform, "level": percent, "state": named})


@info.action("time")
async def clock(driver: Driver, arguments: Arguments) -> str:
    return await driver.query("getDeviceTime", {"format": arguments.get("format") or None}, str)


files = Tool(
    "appium_mobile_file",
    "Write or read a device file in base64.",
    {
        "remotePath": field("string", "Android: /sdcard/a.txt. iOS: @com.example.app:documents/a.txt.", minLength=1),
        "payloadBase64": field("string", "push: the content."),
    },
    required=["remotePath"],
)


@files.action("push", needs=["payloadBase64"])
async def push(driver: Driver, arguments: Arguments) -> str:
    payload = "".join(arguments["payloadBase64"].split())
    # Node skips what is not base64, and would write a damaged file.
    try:
        size = len(base64.b64decode(payload + "=" * (-len(payload) % 4), altchars=b"-_", validate=True))
    except ValueError:
        raise Refusal("invalid_argument", "payloadBase64 is not base64. Encode the file's content first.") from None
    await driver.execute("pushFile", {"remotePath": arguments["remotePath"], "payload": payload})
    return f"Wrote {size} bytes to {arguments['remotePath']}."


@files.action("pull")
async def pull(driver: Driver, arguments: Arguments) -> bytes:
    path = given(arguments, "remotePath")
    content = await driver.query("pullFile", path, str)
    return json_result(path | {"platform": driver.platform, "contentBase64": content})


driver_settings = Tool(
    "appium_driver_settings",
    "Read or change Appium settings.",
    {"settings": field("object", "update: such as {waitForIdleTimeout: 0}.", additionalProperties=True)},
)


@driver_settings.action("get")
async def get_settings(driver: Driver, arguments: Arguments) -> bytes:
    return json_result(await driver.get("/appium/settings", object))


@driver_settings.action("update", needs=["settings"])
async def update_settings(driver: Driver, arguments: Arguments) -> str:
    await driver.post("/appium/settings", given(arguments, "settings"))
    return "Updated the settings."


orientation = Tool(
    "appium_orientation",
    "Read or set the orientation.",
    {"orientation": field("string", "For set.", enum=["LANDSCAPE", "PORTRAIT"])},
)


@orientation.action("get")
async def get_orientation(driver: Driver, arguments: Arguments) -> str:
    return f"The orientation is {await driver.get('/orientation', str)}."


@orientation.action("set", needs=["orientation"])
async def set_orientation(driver: Driver, arguments: Arguments) -> str:
    await driver.post("/orientation", given(arguments, "orientation"))
    return f"Set the orientation to {arguments['orientation']}."
