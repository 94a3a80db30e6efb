"""The app tools, against a simulated WebDriver server."""

import pytest

from tests.broker.test_tools_device import ANDROID, BOTH, IOS, actions_missing_from, case, check

APP, RIGHTS, MAPS = "app_lifecycle", "mobile_permissions", "org.demo.maps"
ID, LINK, BUILD = {"id": MAPS}, {"url": "maps://at?q=a&b='c'"}, "https://builds.example.com/maps"
PACKAGES = {MAPS: {}, "org.demo.mapsync": {}, "org.demo.mail": {}}
BUNDLES = {MAPS: {"CFBundleDisplayName": "Atlas"}}
USER, SYSTEM = (("listApps", {"applicationType": kind}) for kind in ("User", "System"))
MICROPHONE, ACCESS = {"service": "microphone"}, {"access": {"photos": "limited"}}
REVOKE = {"permissions": ["android.permission.RECORD_AUDIO"], "target": "pm"}


def on_an_app(platforms, app, removal):
    return [
        *case(platforms, f"{APP}:activate", ID, [("activateApp", app)]),
        *case(platforms, f"{APP}:terminate", ID, [("terminateApp", app)], [True], "Terminated"),
        *case(platforms, f"{APP}:terminate", ID, [("terminateApp", app)], [False], "nothing to terminate"),
        *case(platforms, f"{APP}:clear", ID, [("clearApp", app)]),
        *case(platforms, f"{APP}:is_installed", ID, [("isAppInstalled", app)], [False], "not installed"),
        *case(platforms, f"{APP}:query_state", ID, [("queryAppState", app)], [4], "foreground"),
        *case(platforms, f"{APP}:uninstall", ID | {"keepData": True}, [("removeApp", app | removal)], [True]),
    ]


CASES = [
    *on_an_app(ANDROID, {"appId": MAPS}, {"keepData": True}),
    *on_an_app(IOS, {"bundleId": MAPS}, {}),
    *case(BOTH, f"{APP}:clear", {"name": " "}, says="id or name", refused="invalid_argument"),
    *case(ANDROID, f"{APP}:install", {"path": BUILD}, [("installApp", {"appPath": BUILD})]),
    *case(IOS, f"{APP}:install", {"path": BUILD}, [("installApp", {"app": BUILD})]),
    *case(ANDROID, f"{APP}:list", {}, [("listApps", {})], [PACKAGES], "org.demo.mail"),
    *case(IOS, f"{APP}:list", {"applicationType": "System"}, [SYSTEM], [BUNDLES], "Atlas"),
    *case(BOTH, f"{APP}:background", {}, [("backgroundApp", {"seconds": 5})]),
    *case(BOTH, f"{APP}:background", {"seconds": -1}, [("backgroundApp", {"seconds": -1})]),
    *case(ANDROID, f"{APP}:deep_link", LINK | ID, [("deepLink", LINK | {"package": MAPS})]),
    *case(
        ANDROID, f"{APP}:deep_link", LINK | {"waitForLaunch": False}, [("deepLink", LINK | {"waitForLaunch": False})]
    ),
    *case(IOS, f"{APP}:deep_link", LINK | ID | {"waitForLaunch": True}, [("deepLink", LINK | {"bundleId": MAPS})]),
    *case(ANDROID, f"{APP}:clear", {"name": " Maps"}, [("listApps", {}), ("clearApp", {"appId": MAPS})], [PACKAGES]),
    *case(IOS, f"{APP}:clear", {"name": "atl"}, [USER, SYSTEM, ("clearApp", {"bundleId": MAPS})], [{}, BUNDLES]),
    *case(ANDROID, f"{APP}:clear", {"name": "map"}, [("listApps", {})], [PACKAGES], "mapsync", "invalid_argument"),
    *case(ANDROID, f"{APP}:clear", {"name": "chess"}, [("listApps", {})], [PACKAGES], refused="not_found"),
    *case(
        ANDROID,
        f"{RIGHTS}:get",
        ID | {"permissionFilter": "denied"},
        [("getPermissions", {"type": "denied", "appPackage": MAPS})],
        [["android.permission.NFC"]],
        "NFC",
    ),
    *case(IOS, f"{RIGHTS}:get", ID | MICROPHONE, [("getPermission", {"bundleId": MAPS} | MICROPHONE)], ["no"], "no"),
    *case(IOS, f"{RIGHTS}:get", ID, says="service", refused="invalid_argument"),
    *case(
        ANDROID,
        f"{RIGHTS}:update",
        REVOKE | {"permissionChangeAction": "revoke"},
        [("changePermissions", REVOKE | {"action": "revoke"})],
    ),
    *case(IOS, f"{RIGHTS}:update", ID | ACCESS, [("setPermission", {"bundleId": MAPS} | ACCESS)]),
    *case(BOTH, f"{RIGHTS}:update", ID, refused="invalid_argument"),
    *case(IOS, f"{RIGHTS}:reset", MICROPHONE, [("resetPermission", MICROPHONE)]),
    *case(IOS, f"{RIGHTS}:reset", {"service": "5"}, [("resetPermission", {"service": 5})]),
    *case(ANDROID, f"{RIGHTS}:reset", MICROPHONE, refused="unsupported"),
]


@pytest.mark.parametrize("row", CASES)
async def test_a_tool_sends_its_drivers_command(row):
    await check(*row)


def test_every_action_has_a_case_on_both_platforms():
    assert not actions_missing_from(CASES)
