"""The device and app tools, against a simulated WebDriver server that records requests and gives set answers."""

import json
from contextlib import asynccontextmanager

import jsonschema
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from devicegate import settings
from devicegate.refusal import Refusal
from devicegate_broker.workers.appium import AppiumWorker
from devicegate_broker.workers.appium.tools import TOOLS
from devicegate_broker.workers.interface import Remote

BOTH = ("android", "ios")
ANDROID, IOS = ("android",), ("ios",)


class Failure(dict):
    def __init__(self, error, message="It went wrong"):
        super().__init__(error=error, message=message)


class Recorder:
    """`sent` has (command or request line, arguments or body). Each request takes the next of `answers`."""

    def __init__(self, platform, answers):
        self.remote = Remote("s1", platform)
        self.answers = list(answers)
        self.sent = []

    async def handle(self, request):
        body = await request.json() if request.can_read_body else None
        if request.path.endswith("/execute/sync"):
            self.sent.append((body["script"].removeprefix("mobile: "), *body["args"]))
        else:
            self.sent.append((f"{request.method} {request.path.removeprefix('/session/s1')}", body))
        value = self.answers.pop(0) if self.answers else None
        return web.json_response({"value": value}, status=500 if isinstance(value, Failure) else 200)

    async def call(self, tool, arguments):
        jsonschema.validate(arguments, TOOLS[f"appium_{tool}"].definition()["inputSchema"])
        return json.loads(await self.worker.call(f"appium_{tool}", arguments, self.remote, 30))["content"]


@asynccontextmanager
async def recording(platform, answers=()):
    recorder = Recorder(platform, answers)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", recorder.handle)
    async with Server(app) as server:
        recorder.url = str(server.make_url(""))
        recorder.worker = AppiumWorker(settings.Worker(name="rack", kind="appium", url=recorder.url))
        try:
            yield recorder
        finally:
            await recorder.worker.close()


def case(platforms, call, arguments=None, sent=(), answers=(), says="", refused=None):
    """`call` is `tool` or `tool:action`."""
    tool, _, action = call.partition(":")
    arguments = ({"action": action} if action else {}) | (arguments or {})
    return [
        pytest.param((platform, tool, arguments, list(sent), answers, says, refused), id=f"{platform}-{call}")
        for platform in platforms
    ]


async def check(platform, tool, arguments, sent, answers, says, refused):
    async with recording(platform, answers) as recorder:
        try:
            code, text = None, (await recorder.call(tool, arguments))[0]["text"]
        except Refusal as refusal:
            code, text = refusal.code, refusal.message
    assert (code, recorder.sent) == (refused, sent)
    assert says in text


def actions_missing_from(cases):
    covered = {(f"appium_{tool}", platform, given.get("action")) for ((platform, tool, given, *_),), *_ in cases}
    return {
        (tool, platform, action)
        for tool, _, _ in covered
        for platform in BOTH
        for action in TOOLS[tool].definition()["inputSchema"]["properties"].get("action", {}).get("enum", [])
    } - covered


CONTROL, INFO, KEY = "mobile_device_control", "mobile_device_info", "mobile_press_key"
PLACE, HEIGHT = {"latitude": 0, "longitude": -78.5}, {"altitude": 2850}
FILE, LABEL = {"remotePath": "/tmp/b.bin"}, {"buttonLabel": 'Don\'t "allow"'}
ZOOM, WIDE = {"settings": {"snapshotMaxDepth": 70}}, {"orientation": "LANDSCAPE"}
START, STOP = "POST /appium/start_recording_screen", "POST /appium/stop_recording_screen"
VIDEO = {"timeLimit": 9, "bitRate": 1000, "videoFps": 12}
H264 = {"videoType": "libx264", "pixelFormat": "yuv420p"}
CONTEXTS, LISTING = ["NATIVE_APP", "WEBVIEW_7"], ("GET /contexts", None)
SIMULATOR_ONLY = Failure("unknown error", "Original error: Shake can only be performed on Simulator")
CASES = [
    *case(BOTH, f"{CONTROL}:lock", {"seconds": 8}, [("lock", {"seconds": 8})]),
    *case(BOTH, f"{CONTROL}:unlock", {}, [("unlock", {})]),
    *case(IOS, f"{CONTROL}:shake", {}, [("shake", {})]),
    *case(IOS, f"{CONTROL}:shake", {}, [("shake", {})], [SIMULATOR_ONLY], refused="unsupported"),
    *case(ANDROID, f"{CONTROL}:shake", says="only on iOS", refused="unsupported"),
    *case(ANDROID, f"{CONTROL}:open_notifications", {}, [("openNotifications", {})]),
    *case(IOS, f"{CONTROL}:open_notifications", says="only on Android", refused="unsupported"),
    *case(ANDROID, "geolocation:get", {}, [("getGeolocation", {})], [PLACE], "-78.5"),
    *case(IOS, "geolocation:get", {}, [("getSimulatedLocation", {})], [PLACE], "-78.5"),
    *case(ANDROID, "geolocation:set", PLACE | HEIGHT, [("setGeolocation", PLACE | HEIGHT)]),
    *case(IOS, "geolocation:set", PLACE | HEIGHT, [("setSimulatedLocation", PLACE)]),
    *case(BOTH, "geolocation:set", {"latitude": 1}, says="longitude", refused="invalid_argument"),
    *case(ANDROID, "geolocation:reset", {}, [("resetGeolocation", {}), ("refreshGpsCache", {})]),
    *case(IOS, "geolocation:reset", {}, [("resetSimulatedLocation", {})]),
    *case(BOTH, f"{INFO}:info", {}, [("deviceInfo", {})], [{"model": "Slab"}], "Slab"),
    *case(ANDROID, f"{INFO}:battery", {}, [("batteryInfo", {})], [{"level": 0.57, "state": 3}], '57%","state":"dis'),
    *case(IOS, f"{INFO}:battery", {}, [("batteryInfo", {})], [{"level": -1, "state": 3}], 'unknown","state":"full'),
    *case(BOTH, f"{INFO}:time", {"format": "HH"}, [("getDeviceTime", {"format": "HH"})], ["07"], "07"),
    *case(BOTH, "mobile_file:push", FILE | {"payloadBase64": "YW\r\nJj"}, [("pushFile", FILE | {"payload": "YWJj"})]),
    *case(BOTH, "mobile_file:push", FILE | {"payloadBase64": "plain, text!"}, refused="invalid_argument"),
    *case(BOTH, "mobile_file:pull", FILE, [("pullFile", FILE)], ["YWJj"], '"contentBase64":"YWJj"'),
    *case(BOTH, "driver_settings:get", {}, [("GET /appium/settings", None)], [{"depth": 5}], '"depth":5'),
    *case(BOTH, "driver_settings:update", ZOOM, [("POST /appium/settings", ZOOM)]),
    *case(BOTH, "orientation:get", {}, [("GET /orientation", None)], ["PORTRAIT"], "PORTRAIT"),
    *case(BOTH, "orientation:set", WIDE, [("POST /orientation", WIDE)]),
    *case(ANDROID, KEY, {"key": "VOLUME_DOWN"}, [("pressKey", {"keycode": 25, "isLongPress": False})]),
    *case(ANDROID, KEY, {"keyCode": 26, "isLongPress": True}, [("pressKey", {"keycode": 26, "isLongPress": True})]),
    *case(IOS, KEY, {"key": "VOLUME_DOWN"}, [("pressButton", {"name": "volumedown"})]),
    *case(IOS, KEY, {"key": "BACK"}, refused="unsupported"),
    *case(IOS, KEY, {"keyCode": 26}, refused="unsupported"),
    *case(BOTH, KEY, refused="invalid_argument"),
    *case(ANDROID, "mobile_keyboard:hide", {"keys": ["go"]}, [("hideKeyboard", {})]),
    *case(IOS, "mobile_keyboard:hide", {"keys": ["go"]}, [("hideKeyboard", {"keys": ["go"]})]),
    *case(BOTH, "mobile_keyboard:is_shown", {}, [("isKeyboardShown", {})], [True], '"keyboardShown":true'),
    *case(BOTH, "mobile_clipboard:get", {}, [("getClipboard", {})], ["w6k=\n"], "content: é"),
    *case(BOTH, "mobile_clipboard:get", {}, [("getClipboard", {})], [""], "empty"),
    *case(
        BOTH,
        "mobile_clipboard:set",
        {"content": "é"},
        [("setClipboard", {"content": "w6k=", "contentType": "plaintext"})],
    ),
    *case(ANDROID, "alert:accept", LABEL, [("acceptAlert", LABEL)]),
    *case(ANDROID, "alert:dismiss", {"buttonLabel": ""}, [("dismissAlert", {})]),
    *case(IOS, "alert:accept", {}, [("alert", {"action": "accept"})]),
    *case(IOS, "alert:dismiss", LABEL, [("alert", {"action": "dismiss"} | LABEL)]),
    *case(BOTH, "alert:get_text", {}, [("GET /alert/text", None)], ["Sure?"], "Sure?"),
    *case(BOTH, "alert:get_text", {}, [("GET /alert/text", None)], [Failure("no such alert")], refused="not_found"),
    *case(BOTH, "context:list", {}, [("GET /context", None), LISTING], ["NATIVE_APP", CONTEXTS], "WEBVIEW_7"),
    *case(
        BOTH,
        "context:switch",
        {"context": "WEBVIEW_7"},
        [LISTING, ("POST /context", {"name": "WEBVIEW_7"})],
        [CONTEXTS],
    ),
    *case(BOTH, "context:switch", {"context": "WEB"}, [LISTING], [CONTEXTS], "WEBVIEW_7", "not_found"),
    *case(ANDROID, "screen_recording:start", VIDEO, [(START, {"options": {"timeLimit": 9, "bitRate": 1000}})]),
    *case(IOS, "screen_recording:start", VIDEO, [(START, {"options": {"timeLimit": 9, "videoFps": 12} | H264})]),
    *case(BOTH, "screen_recording:stop", {}, [(STOP, {})], [""], "No screen recording"),
]


@pytest.mark.parametrize("row", CASES)
async def test_a_tool_sends_its_drivers_command(row):
    await check(*row)


def test_every_action_has_a_case_on_both_platforms():
    assert not actions_missing_from(CASES)


@pytest.mark.parametrize("action", ["stop", "start"])
async def test_a_finished_video_comes_back_as_a_resource(action):
    async with recording("ios", ["bXA0"]) as recorder:
        _, block = await recorder.call("screen_recording", {"action": action})
    assert block["type"] == "resource"
    assert (block["resource"]["mimeType"], block["resource"]["blob"]) == ("video/mp4", "bXA0")
