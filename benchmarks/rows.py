"""What is measured. A new row is one entry in ROWS."""

from dataclasses import replace
from typing import NamedTuple

from benchmarks import upstream
from benchmarks.authz import Authz, EmptyHandler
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

LISTING = Call("", "auth_logout", least_bytes=15_000)
CHECK = Call("", "")

TO_MCP, TO_WEBDRIVER = Devicegate("appium-mcp"), Devicegate("appium")
AT_SCALE = Devicegate("appium", "10,000 sessions, 100,000 keys, 1,000 tenants", 1000, 10_000, 1, 100_000)
TEN_OF_EACH = Devicegate("appium", "ten of each", 10, 10, 1, 10)
WITH_KEY = replace(TO_MCP, name="API key")

ROWS = {
    "small": Row("Small call, MCP worker", SMALL, TO_MCP, FastMcpProxy()),
    "valkey": Row("The same on Valkey", SMALL, replace(TO_MCP, valkey=True), FastMcpProxy()),
    "single": Row("Small call, MCP worker", SMALL, TO_MCP, FastMcpProxy(), connections=1),
    "jwt": Row("Small call", SMALL, replace(TO_MCP, name="JWT", credential="jwt"), WITH_KEY),
    "token": Row("Small call", SMALL, replace(TO_MCP, name="session token", credential="token"), WITH_KEY),
    "webdriver": Row("Small call, WebDriver server", SMALL, TO_WEBDRIVER, AppiumMcp.from_environment()),
    "image": Row("2 MB image", IMAGE, TO_MCP, FastMcpProxy(), connections=8),
    "source": Row("200 KB page source", PAGE_SOURCE, TO_MCP, FastMcpProxy()),
    "neighbour": Row(
        "Small call", SMALL, replace(TO_MCP, name="beside 10 images/s", noise=IMAGE), replace(TO_MCP, name="quiet")
    ),
    "list": Row(
        "Full tool set",
        SMALL,
        replace(TO_WEBDRIVER, name="tools/list", call=LISTING),
        replace(TO_WEBDRIVER, name="small call"),
    ),
    "authz": Row("Unary check", CHECK, Authz(), EmptyHandler()),
    "authz-batched": Row("100 checks a message", CHECK, Authz(batch=100), EmptyHandler()),
    "scale": Row("Small call", SMALL, AT_SCALE, TEN_OF_EACH),
}
