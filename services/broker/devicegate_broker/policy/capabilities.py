"""A caller's capabilities: some select a device, some pass an allow-list, and the rest are refused by name."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate.settings import Settings
from devicegate_broker.farm.inventory import Wanted, prefixed
from devicegate_broker.policy.arguments import check_driver_setting, require_identifier, require_link, require_word
from devicegate_broker.policy.sources import require_source

_MAX_CHARS = 64 * 1024
_Amount = Annotated[int, msgspec.Meta(ge=0, le=2**53)] | Annotated[float, msgspec.Meta(ge=0, le=2**53)]

_SWITCHES = """
    noReset fullReset autoGrantPermissions autoAcceptAlerts autoDismissAlerts autoLaunch autoWebview forceAppLaunch
    shouldTerminateApp dontStopAppOnReset enforceAppInstall disableWindowAnimation hideKeyboard unicodeKeyboard
    resetKeyboard connectHardwareKeyboard appWaitForLaunch allowTestPackages ignoreHiddenApiPolicyError
    nativeWebScreenshot nativeWebTap ensureWebviewsHavePages includeSafariInWebviews safariAllowPopups
    waitForQuiescence reduceMotion simpleIsVisibleCheck useJSONSource disableIdLocatorAutocompletion eventTimings
    printPageSourceOnFindFailure gpsEnabled skipUnlock skipLogcatCapture clearDeviceLogsOnStart acceptInsecureCerts
    noSign skipDeviceInitialization skipServerInstallation disableSuppressAccessibilityService ignoreUnimportantViews
    disableAndroidWatchers recreateChromeDriverSessions enableWebviewDetailsCollection fullContextList
    locationServicesEnabled locationServicesAuthorized forceSimulatorSoftwareKeyboardPresence safariIgnoreFraudWarning
"""
_NUMBERS = """
    appWaitDuration androidInstallTimeout adbExecTimeout appPushTimeout autoWebviewTimeout webviewConnectTimeout
    waitForIdleTimeout maxTypingFrequency screenshotQuality wdaLaunchTimeout wdaConnectionTimeout
    uiautomator2ServerLaunchTimeout uiautomator2ServerInstallTimeout newCommandTimeout uiautomator2ServerReadTimeout
    deviceReadyTimeout androidDeviceReadyTimeout avdLaunchTimeout avdReadyTimeout simulatorStartupTimeout
    wdaStartupRetries wdaStartupRetryInterval webviewConnectRetries
"""
# These reach a shell on the device, so they must look like names.
_NAMES = """
    appActivity appWaitPackage appWaitActivity timeZone appTimeZone intentCategory intentFlags unhandledPromptBehavior
"""
# These also reach a command line on the worker, so they have no slash, space or wildcard.
_WORDS = "appPackage bundleId browserName language locale localeScript orientation intentAction pageLoadStrategy"
_SELECTORS = "udid deviceName platformName platformVersion automationName"
_KINDS = {
    name: kind
    for kind, names in {
        "switch": _SWITCHES,
        "number": _NUMBERS,
        "name": _NAMES,
        "word": _WORDS,
        "selector": _SELECTORS,
        "app": "app",
        "apps": "otherApps",
        "link": "initialDeeplinkUrl safariInitialUrl",
        "settings": "settings",
    }.items()
    for name in names.split()
}
ALLOWED = sorted(_KINDS)
_SPELLINGS = {name.lower(): name for name in _KINDS}
_SETTING = re.compile(r"settings\[([^\[\]]+)\]")
# What clients send when they do not care which device they get.
_ANY_DEVICE = {"any", "android", "android device", "android emulator", "iphone", "iphone simulator", "ios simulator"}
# Others, such as the desktop drivers, would drive the worker's own host.
_PHONE_DRIVERS = {"uiautomator2", "xcuitest", "espresso", "flutter", "flutterintegration", "fake"}


def parse_capabilities(text: str) -> dict[str, Any]:
    if len(text) > _MAX_CHARS:
        raise Refusal("too_large", f"capabilities is over {_MAX_CHARS // 1024} KiB.")
    try:
        given = msgspec.json.decode(text.strip().lstrip("\ufeff") or "{}", type=dict[str, Any] | None)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal("invalid_argument", f"capabilities must be a JSON object: {error}.") from None
    return given or {}


def _bare(name: str) -> str:
    return re.sub(r"(?i)^appium:", "", name.strip())


def _flatten(given: dict[str, Any], nested: bool = False) -> Iterator[tuple[str, Any]]:
    for name, value in given.items():
        bare = _bare(name)
        if value is None or value == "":
            continue
        if bare.lower() == "options":
            # Never passed on whole, even if widened: it could carry any other capability.
            if nested or not isinstance(value, dict):
                raise Refusal("invalid_argument", "The capability 'options' must be an object, with no other in it.")
            yield from _flatten(value, nested=True)
        elif bare.lower() == "settings" and isinstance(value, dict):
            yield from ((f"settings[{setting}]", each) for setting, each in value.items())
        else:
            yield _SPELLINGS.get(bare.lower(), bare), value


def review(given: dict[str, Any], platform: str, tenant: str, settings: Settings) -> tuple[Wanted, dict[str, Any]]:
    """Gives what the caller asks of a device, and the capabilities to send, prefixed."""
    widened = {name.lower(): name for name in map(_bare, settings.sessions.allow_capabilities)}
    sources = settings.tenants[tenant].app_sources
    selectors: dict[str, str] = {}
    passed: dict[str, Any] = {}
    seen: dict[str, Any] = {}
    for name, value in _flatten(given):
        if seen.setdefault(name.lower(), value) != value:
            raise Refusal("invalid_argument", f"The capability {quoted(name)} is given twice, with different values.")
        kind, what = _KINDS.get(name), f"The capability {quoted(name)}"
        if kind == "selector":
            selectors[name] = _selector(what, value)
        elif kind == "app":
            passed["appium:app"] = require_source(what, value, tenant, sources)
        elif kind == "apps":
            apps = [require_source(what, app, tenant, sources) for app in _app_list(value)]
            passed["appium:otherApps"] = msgspec.json.encode(apps).decode()
        elif name.lower() in widened:
            passed[prefixed(widened[name.lower()])] = value
        elif setting := _SETTING.fullmatch(name):
            check_driver_setting(setting[1])
            passed[prefixed(name)] = value
        elif kind is None:
            raise Refusal(
                "policy_denied",
                f"{what} is not allowed.{did_you_mean(name, _KINDS)} "
                "Leave it out, or ask the operator to add it to sessions.allowCapabilities.",
            )
        else:
            passed[prefixed(name)] = _typed(what, kind, value)
    return _wanted(selectors, platform, "automationname" in widened), passed


def _selector(what: str, value: object) -> str:
    if not isinstance(value, str | int | float) or len(str(value)) > 256:
        raise Refusal("invalid_argument", f"{what} must be a short text.")
    return str(value).strip()


def _app_list(value: object) -> list[object]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            return msgspec.json.decode(value, type=list[object])
        except (msgspec.DecodeError, RecursionError):
            raise Refusal("invalid_argument", "The capability 'otherApps' is not a JSON list.") from None
    return value if isinstance(value, list) else [value]


def _typed(what: str, kind: str, value: object) -> object:
    if kind == "name":
        return require_identifier(what, value)
    if kind == "word":
        return require_word(what, value)
    if kind == "link":
        return require_link(what, value)
    try:
        if kind != "settings":
            typed = value.strip() if isinstance(value, str) else value
            return msgspec.convert(typed, bool if kind == "switch" else _Amount, strict=False)
    except msgspec.ValidationError:
        pass
    expected = {"switch": "true or false", "number": "a number, 0 or more", "settings": "an object"}[kind]
    raise Refusal("invalid_argument", f"{what} must be {expected}.")


def _wanted(selectors: dict[str, str], platform: str, any_driver: bool) -> Wanted:
    named = selectors.get("platformName", "").lower()
    if platform in ("android", "ios") and named in ("android", "ios") and named != platform:
        raise Refusal("invalid_argument", f"platform is {platform}, but platformName says {named}. Give one of them.")
    driver, device = selectors.get("automationName", ""), selectors.get("deviceName", "")
    udid = "" if selectors.get("udid", "").lower() == "auto" else selectors.get("udid", "")
    return Wanted(
        platform=named or ("" if platform == "general" else platform),
        version=selectors.get("platformVersion", ""),
        # As in Appium, a name beside a udid is only a label.
        name="" if udid or device.lower() in _ANY_DEVICE else device,
        udid=udid,
        driver=driver,
        may_choose_driver=any_driver or driver.lower() in _PHONE_DRIVERS,
    )
