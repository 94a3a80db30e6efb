import posixpath
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from devicegate.refusal import Refusal
from devicegate.settings import Settings
from devicegate_broker.policy.arguments import review_arguments
from devicegate_broker.policy.capabilities import ALLOWED, review
from devicegate_broker.policy.sources import is_from

BUILDS = "https://builds.example.com/acme/"
SOURCES = [BUILDS, "/srv/apps/acme", "C:\\apps\\acme"]


def capabilities(given, widened=()):
    settings = {"tenants": {"acme": {"appSources": SOURCES}}, "sessions": {"allowCapabilities": list(widened)}}
    return review(given, "android", "acme", Settings.model_validate(settings))


def reviewed(tool, arguments):
    arguments = dict(arguments)
    review_arguments(tool, arguments, "acme", SOURCES)
    return arguments


@pytest.mark.parametrize(
    "app",
    [
        BUILDS + "a.apk?X-Amz-Credential=a%2F..%2Fb&X-Amz-Signature=c+d=",
        BUILDS + "feature%2Flogin/My%20App..v2.apk",
        "HTTPS://Builds.Example.com:443/acme/a.apk",
        "/srv/apps/acme/My App.app",
        "c:/Apps/acme/a.apk",
    ],
)
def test_an_app_from_a_source_goes_on_unchanged(app):
    assert capabilities({"app": f" {app}\r\n"})[1] == {"appium:app": app}


TAILS = r"../x %2e%2E/x .%2e/x ..%2fx %252e%252e/x ..;/x ..\x ..%5cx %c0%ae%c0%ae/x %00 %ef%bc%8e%ef%bc%8e/x"
ELSEWHERE = r"""
    https://builds.example.com/acme-2/a https://builds.example.com.other.example/acme/a http://builds.example.com/acme/a
    https://builds.example.com@other.example/acme/a https://u:p@builds.example.com/acme/a https://[/acme/a
    https://other.example\@builds.example.com/acme/a https://other.example#builds.example.com/acme/a
    https://builds.example.com:0/acme/a https://builds.example.com:8443/acme/a https://builds.example.com?/acme/a
    file:///srv/apps/acme/a //srv/apps/acme/a srv/apps/acme/a /srv/apps/acme2/a
    /srv/apps/acme/../a C:\apps\acme\..\a D:\apps\acme\a \\host\apps\acme\a
"""
ODD = [BUILDS + ".\t./x", BUILDS.replace("https", "http\u017f"), 7, {"url": BUILDS}]


@pytest.mark.parametrize("app", [*(BUILDS + tail for tail in TAILS.split()), *ELSEWHERE.split(), *ODD])
def test_an_app_from_elsewhere_is_refused(app):
    for sent in ({"app": app}, {"appium:options": {"otherApps": [BUILDS + "a.apk", app]}}):
        with pytest.raises(Refusal, match=r"tenants\.acme\.appSources"):
            capabilities(sent)


@given(st.lists(st.sampled_from(["..", ".", "/", "/", "%2e", "%2f", "%25", "\\", "a", "?", "#", ";"])).map("".join))
def test_whatever_passes_is_inside_for_another_parser(tail):
    if is_from(BUILDS + tail, SOURCES):
        path = unquote(URL(BUILDS + tail).path).replace("\\", "/")
        assert f"{posixpath.normpath(path)}/".startswith("/acme/")
    if is_from(f"/srv/apps/acme/{tail}", SOURCES):
        assert f"{posixpath.normpath(f'/srv/apps/acme/{tail}')}/".startswith("/srv/apps/acme/")


def spellings(name, value):
    return [{name: value}, {f" Appium:{name.upper()}": value}, {"appium:options": {name: value}}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("appWaitActivity", each) for each in ("*", "com.a.*", ".Splash, .Main", "com.a/.Main$Inner")],
        *{"bundleId": "com.a.my-app", "locale": "de_DE", "timeZone": "Etc/GMT+5", "orientation": "LANDSCAPE"}.items(),
        *{"noReset": True, "skipServerInstallation": True, "wdaStartupRetries": 4, "waitForIdleTimeout": 0.5}.items(),
        ("safariInitialUrl", "https://example.com/?a=b&c"),
    ],
)
def test_everyday_capabilities_pass_in_every_spelling(name, value):
    for sent in spellings(name, value):
        assert capabilities(sent)[1] == {f"appium:{name}": value}


def test_quoted_values_and_driver_settings():
    sent = {"noReset": " True", "adbExecTimeout": "60000", "appium:settings": {"enforceXPath1": True}, "app": ""}
    expected = {"appium:noReset": True, "appium:adbExecTimeout": 60000, "appium:settings[enforceXPath1]": True}
    assert capabilities(sent)[1] == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *dict.fromkeys(("webDriverAgentUrl", "remoteAdbHost", "systemPort", "chromedriverExecutable"), "x").items(),
        *dict.fromkeys(("avdArgs", "processArguments", "keystorePath", "goog:chromeOptions", "proxy"), "x").items(),
        *{"appActivity": ".A; id", "bundleId": "./a.app", "appPackage": "a b", "language": "-x"}.items(),
        *{"adbExecTimeout": "nan", "appWaitDuration": -1, "noReset": "maybe", "udid": ["a"]}.items(),
        ("safariInitialUrl", "view-source:view-source:FILE:///x"),
        ("settings", {"mjpegServerPort": 1}),
    ],
)
def test_other_capabilities_are_refused_by_name(name, value):
    for sent in spellings(name, value):
        with pytest.raises(Refusal, match=f"(?i){name.removesuffix('s')}"):
            capabilities(sent)


def test_selectors_only_select_even_when_widened():
    sent = {"udid": "u", "deviceName": "My phone", "platformVersion": 15, "automationName": "Mac2"}
    wanted, passed = capabilities(sent, ["udid"])
    assert (wanted.udid, wanted.name, wanted.version, wanted.may_choose_driver, passed) == ("u", "", "15", False, {})
    wanted, _ = capabilities({"udid": "auto", "deviceName": "Android Emulator"})
    assert (wanted.udid, wanted.name) == ("", "")
    with pytest.raises(Refusal, match="twice"):
        capabilities({"udid": "a", "appium:options": {"udid": "b"}})


def test_widening_opens_only_the_named_capability():
    widened = ["Appium:systemPort", "goog:chromeOptions", "app", "options"]
    sent = {"SYSTEMPORT": 1, "goog:chromeOptions": {}}
    assert capabilities(sent, widened)[1] == {"appium:systemPort": 1, "goog:chromeOptions": {}}
    for sent in ({"app": "/x"}, {"options": {"options": {"app": "/x"}}}, {"appium:appium:app": "/x"}):
        with pytest.raises(Refusal):
            capabilities(sent, widened)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@given(st.sampled_from([*ALLOWED, "options"]) | st.text(), anything)
def test_only_listed_capabilities_ever_pass(name, value):
    try:
        passed = capabilities({name: value})[1]
    except Refusal as refusal:
        assert refusal.code in ("policy_denied", "invalid_argument")
    else:
        assert {each.removeprefix("appium:").partition("[")[0] for each in passed} <= set(ALLOWED)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("appium_mobile_permissions", {"permissions": "all", "permissionFilter": "granted", "access": {"all": "yes"}}),
        ("appium_mobile_permissions", {"permissions": ["android.permission.CAMERA"], "service": 6}),
        ("appium_driver_settings", {"settings": {"snapshotMaxDepth": 62, "limitXPathContextScope": False}}),
        ("appium_app_lifecycle", {"id": "com.a", "url": "myapp://a?b=c&d", "path": BUILDS + "a.apk"}),
        ("appium_mobile_file", {"remotePath": "@com.a:documents/My file (1).txt"}),
        ("appium_screen_recording", {"videoFilters": "scale=iw/2:-2,fps=10", "videoScale": "1280:720"}),
        ("appium_set_value", {"elementUUID": "00000000-0000-001c", "text": " file:///../ "}),
        ("plugin", {"xpath": "//a", "userProfile": "guest"}),
    ],
)
def test_everyday_arguments_pass_unchanged(tool, arguments):
    assert reviewed(tool, arguments) == arguments


def test_blank_optional_arguments_count_as_left_out():
    sent = {"id": "com.a", "path": "", "url": "", "elementUUID": "", "text": ""}
    assert reviewed("appium_app_lifecycle", sent) == {"id": "com.a", "text": ""}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("appium_app_lifecycle", {"path": "/srv/other.apk"}),
        ("appium_app_lifecycle", {"url": " File:///x"}),
        ("appium_mobile_file", {"remotePath": "@com.a:data/../../x"}),
        ("appium_mobile_file", {"remotePath": 7}),
        ("appium_screen_recording", {"videoFilters": "scale=1:1,movie=/x"}),
        ("appium_driver_settings", {"settings": {"mjpegScreenshotUrl": "x"}}),
        ("appium_mobile_permissions", {"access": "all"}),
        ("appium_get_text", {"elementUUID": "../../other"}),
        ("appium_prepare_ios_real_device", {"provisioningProfileUuid": "../x"}),
        ("plugin", {"sandboxPath": "/x"}),
        ("plugin", {"steps": [{"outputFile": "/x"}]}),
    ],
)
def test_arguments_that_point_elsewhere_are_refused(tool, arguments):
    with pytest.raises(Refusal):
        reviewed(tool, arguments)
