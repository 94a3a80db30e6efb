"""The `mobile:` commands of a simulated phone, with the argument names of each platform's real driver."""

import base64
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from devicegate_cli.sandbox.phone import NOTES_APP, Phone, WebDriverError


def install(phone: Phone, source: str) -> str:
    """Nothing is fetched or read. The app's id comes from its file name."""
    name = PurePosixPath(urlsplit(source).path).stem
    app_id = f"com.example.{name.lower()}"
    phone.apps.setdefault(app_id, name)
    return app_id


def execute(phone: Phone, script: str, arguments: dict[str, Any]) -> object:
    """A missing argument is a KeyError."""
    app_key = "appId" if phone.android else "bundleId"
    match script.replace(" ", ""):
        case "mobile:getClipboard":
            return base64.b64encode(phone.clipboard).decode()
        case "mobile:setClipboard":
            phone.clipboard = base64.b64decode(arguments["content"], validate=True)
        case "mobile:listApps" if phone.android:
            return {app_id: {"packageName": app_id, "versionCode": 1} for app_id in phone.apps}
        case "mobile:listApps":
            apps = {} if arguments.get("applicationType") == "System" else phone.apps
            return {app_id: {"CFBundleIdentifier": app_id, "CFBundleName": name} for app_id, name in apps.items()}
        case "mobile:installApp":
            install(phone, arguments["appPath" if phone.android else "app"])
        case "mobile:isAppInstalled":
            return arguments[app_key] in phone.apps
        case "mobile:removeApp" if arguments[app_key] == NOTES_APP:
            # The notes app is all that the phone can show, so it only starts afresh, like a system app.
            phone.reset_app()
            return True
        case "mobile:removeApp":
            return phone.apps.pop(arguments[app_key], None) is not None
        case "mobile:clearApp":
            if arguments[app_key] == NOTES_APP:
                phone.reset_app()
        case "mobile:activateApp" if arguments[app_key] == NOTES_APP:
            pass
        case "mobile:queryAppState":
            in_front, not_running = 4, 1
            return in_front if arguments[app_key] == NOTES_APP else not_running * (arguments[app_key] in phone.apps)
        case "mobile:isKeyboardShown":
            return phone.typing
        case "mobile:hideKeyboard":
            phone.typing = False
        case _:
            raise WebDriverError("unknown method", f"A simulated phone does not have the command '{script}'")
    return None
