"""Tool arguments that name a file, a URL or a filter, or that end up in a URL or a command line."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from devicegate.refusal import Refusal, quoted
from devicegate_broker.policy.sources import require_source

_IDENTIFIER = re.compile(r"[\w.*][\w.*$/:,+ -]{0,1023}")
_WORD = re.compile(r"\w[\w.:-]{0,255}")
_PIXELS = r"(?:-?\d{1,5}|i[wh](?:[/*]\d{1,2}(?:\.\d{1,3})?)?)"
_SIZE = re.compile(rf"{_PIXELS}[:x]{_PIXELS}")
# ffmpeg's other filters can read and write files on the worker.
_FILTER = rf"(?:(?:scale|crop|fps|transpose)={_PIXELS}(?::{_PIXELS}){{0,3}}|hflip|vflip)"
_FILTERS = re.compile(rf"{_FILTER}(?:,{_FILTER}){{0,7}}")
_ELEMENT = re.compile(r"(?!\.+$)[^/\\?#%\x00-\x1f]{1,512}")
_SHELL = re.compile(r"""[\x00-\x1f`$;&|<>"']|^ *-""")
_LOCATION_NAME = re.compile(r"(?i)(path|url|uri|file|dir|directory|folder|filter)s?$")
_ADDRESS_NAME = re.compile(r"(?i)(port|host|address)s?$")
# Names that end like the above, and mean something else.
_HARMLESS_NAME = re.compile(r"(?:(?:^|_)(?:x[pP]ath|profile|viewport)|X[pP]ath|Profile|Viewport)s?$")


def _matching(pattern: re.Pattern[str], expected: str) -> Callable[[str, object], str]:
    def check(what: str, value: object) -> str:
        if not isinstance(value, str) or not pattern.fullmatch(value.strip()):
            raise Refusal("policy_denied", f"{what} must be {expected}.")
        return value.strip()

    return check


require_word = _matching(_WORD, "a plain name: letters, digits and . _ - :")
_require_element = _matching(_ELEMENT, "an element id from appium_find_element")


def require_identifier(what: str, value: object) -> str:
    if not isinstance(value, str) or not _IDENTIFIER.fullmatch(value.strip()) or ".." in value or " -" in value:
        raise Refusal("policy_denied", f"{what} must be a plain name, such as com.example.app or .MainActivity.")
    return value.strip()


def require_link(what: str, value: object) -> str:
    """A link is opened by the device. A simulator is the worker's own host, so `file:` would read its disk."""
    link = value.strip() if isinstance(value, str) else ""
    if not re.fullmatch(r"(?ai)(?!(?:view-source: *|jar:)*file:)[a-z][a-z0-9+.-]+:[^\x00-\x1f]*", link):
        raise Refusal("policy_denied", f"{what} must be a link with a scheme, such as https: or myapp:, and not file:.")
    return link


def _is_named(name: str, ending: re.Pattern[str]) -> bool:
    return bool(ending.search(name)) and not _HARMLESS_NAME.search(name)


def _require_map(what: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Refusal("invalid_argument", f"{what} must be an object.")
    return value


def check_driver_setting(name: str) -> None:
    if not re.fullmatch(r"\w{1,128}", name) or _is_named(name, _LOCATION_NAME) or _is_named(name, _ADDRESS_NAME):
        raise Refusal("policy_denied", f"The driver setting {quoted(name)} could point the worker somewhere else.")


def _driver_settings(what: str, value: Any) -> object:
    for name in _require_map(what, value):
        check_driver_setting(name)
    return value


def _device_path(what: str, value: Any) -> object:
    """On a simulator the device's files are a folder on the worker, which `..` would leave."""
    if not isinstance(value, str) or ".." in re.split(r"[\\/:]", value.strip()) or _SHELL.search(value):
        raise Refusal("policy_denied", f"{what} must be a plain path on the device, without '..' or shell characters.")
    return value


def _words(what: str, value: object) -> object:
    return [require_word(what, each) for each in value] if isinstance(value, list) else require_word(what, str(value))


def _access(what: str, value: Any) -> object:
    return {require_word(what, name): require_word(what, each) for name, each in _require_map(what, value).items()}


def _free(what: str, value: object) -> object:
    return value


_Check = Callable[[str, Any], object]
_BY_NAME: dict[str, _Check] = dict.fromkeys(("elementUUID", "sourceElementUUID", "targetElementUUID"), _require_element)
_BY_NAME |= dict.fromkeys(("udid", "provisioningProfileUuid"), require_word)
_BY_TOOL: dict[str, dict[str, _Check]] = {
    "appium_app_lifecycle": {"id": require_word, "url": require_link},
    "appium_mobile_file": {"remotePath": _device_path},
    "appium_driver_settings": {"settings": _driver_settings},
    "appium_get_element_attribute": {"attribute": _matching(_ELEMENT, "an attribute's name")},
    "appium_mobile_permissions": {
        "id": require_word,
        "permissions": _words,
        "permissionChangeAction": require_word,
        "permissionFilter": _free,
        "service": lambda what, value: value if isinstance(value, int | float) else require_word(what, value),
        "access": _access,
    },
    "appium_screen_recording": {
        "videoFilters": _matching(_FILTERS, "made of scale, crop, fps, transpose, hflip and vflip, with numbers"),
        "videoScale": _matching(_SIZE, "width:height, such as 1280:720"),
        "videoSize": _matching(_SIZE, "widthxheight, such as 1280x720"),
        "videoType": require_word,
        "pixelFormat": require_word,
    },
}


def review_arguments(tool: str, arguments: dict[str, Any], tenant: str, sources: Sequence[str]) -> None:
    """Trims or refuses in place. An argument that we do not know, but whose name says location, needs an app source."""
    checks = _BY_TOOL.get(tool, _BY_NAME)
    for name, value in list(arguments.items()):
        check = checks.get(name) or _BY_NAME.get(name)
        if not check and not _is_named(name, _LOCATION_NAME):
            _review_within(value, tenant, sources)
        elif value is None or value == "":
            # Models fill optional fields with "".
            del arguments[name]
        elif check:
            arguments[name] = check(name, value)
        elif isinstance(value, list):
            arguments[name] = [require_source(quoted(name), each, tenant, sources) for each in value]
        elif not isinstance(value, bool | int | float):
            arguments[name] = require_source(quoted(name), value, tenant, sources)


def _review_within(value: object, tenant: str, sources: Sequence[str]) -> None:
    if isinstance(value, dict):
        review_arguments("", value, tenant, sources)
    elif isinstance(value, list):
        for each in value:
            _review_within(each, tenant, sources)
