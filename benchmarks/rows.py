"""What is measured. A new row is one entry in ROWS."""

from typing import NamedTuple

from benchmarks import upstream
from benchmarks.load import Call
from benchmarks.systems import AppiumMcp, Devicegate, FastMcpProxy, System


class Row(NamedTuple):
    """The ratios are `ours` over `peer`, which may be another set-up of ours."""

    title: str
    call: Call
    ours: System
    peer: System | None
    connections: int = 64


SMALL = Call("appium_get_text", upstream.TEXT, {"elementUUID": "00000000-0000-0001-0000-000000000001"})
PAGE_SOURCE = Call("appium_get_page_source", upstream.SOURCE_END, least_bytes=200_000)
# Without maxWidth the gateway would shrink the image, and the peer would not.
IMAGE = Call("appium_screenshot", "image/png", {"maxWidth": upstream.IMAGE_WIDTH}, least_bytes=2_000_000)

TO_MCP, TO_WEBDRIVER = Devicegate("appium-mcp"), Devicegate("appium")

ROWS = {
    "small": Row("Small call, MCP worker", SMALL, TO_MCP, FastMcpProxy()),
    "single": Row("Small call, MCP worker", SMALL, TO_MCP, FastMcpProxy(), connections=1),
    "webdriver": Row("Small call, WebDriver server", SMALL, TO_WEBDRIVER, AppiumMcp.from_environment()),
}
