"""Screen recording. The video goes back to the caller, and never stays on a worker."""

import msgspec

from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.registry import Tool, field, given
from devicegate_broker.workers.interface import Arguments

_BOTH = {
    "timeLimit": field("integer", "Seconds. Default 180.", minimum=1),
    "forceRestart": field("boolean", "Discard a running recording."),
}
_ANDROID = {
    "videoSize": field("string", "Android: 1280x720."),
    "bitRate": field("integer", "Android: bits/s."),
    "bugReport": field("boolean", "Android: overlay."),
}
_IOS = {
    "videoQuality": field("string", "iOS.", enum=["low", "medium", "high", "photo"]),
    "videoFps": field("integer", "iOS.", minimum=1, maximum=60),
    "videoType": field("string", "iOS: codec."),
    "videoFilters": field("string", "iOS: ffmpeg filters."),
    "videoScale": field("string", "iOS: 1280:720."),
    "pixelFormat": field("string", "iOS."),
    "hardwareAcceleration": field("string", "iOS.", enum=["videoToolbox", "cuda", "amf_dx11", "qsv", "vaapi"]),
}
# XCUITest's own default is MJPEG, which few players open.
_PLAYABLE = {"videoType": "libx264", "pixelFormat": "yuv420p"}

recording = Tool("appium_screen_recording", "Record the screen. stop returns the MP4.", _BOTH | _ANDROID | _IOS)


@recording.action("start")
async def start(driver: Driver, arguments: Arguments) -> str | bytes:
    options = driver.choose(given(arguments, *_BOTH, *_ANDROID), _PLAYABLE | given(arguments, *_BOTH, *_IOS))
    if earlier := await driver.post("/appium/start_recording_screen", {"options": options}):
        return _with_video("Screen recording started. This is the recording that was still running.", earlier)
    return "Screen recording started."


@recording.action("stop")
async def stop(driver: Driver, arguments: Arguments) -> str | bytes:
    video = await driver.post("/appium/stop_recording_screen")
    return _with_video("Screen recording stopped.", video) if video else "No screen recording was running."


def _with_video(text: str, video: str) -> bytes:
    resource = {"uri": "devicegate://recording.mp4", "mimeType": "video/mp4", "blob": video}
    blocks = [{"type": "text", "text": text}, {"type": "resource", "resource": resource}]
    return msgspec.json.encode({"content": blocks})
