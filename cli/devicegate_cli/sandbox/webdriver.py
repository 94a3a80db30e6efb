"""The simulated phones behind a W3C WebDriver server that answers as Appium 3 does."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from devicegate.limits import MAX_REQUEST_BYTES
from devicegate_cli.sandbox import drawing, mobile, page_source
from devicegate_cli.sandbox.phone import PHONES, Box, Phone, PhoneSpec, WebDriverError, Widget
from devicegate_cli.sandbox.simulator import Session, Simulator

SIMULATOR = web.AppKey("simulator", Simulator)

_STATUSES = {
    **dict.fromkeys(("invalid argument", "invalid selector", "element not interactable"), 400),
    **dict.fromkeys(("invalid session id", "no such element", "stale element reference", "unknown command"), 404),
    "unknown method": 405,
}


class _Command(NamedTuple):
    method: str
    # The decoded segments that are still to be matched.
    path: tuple[str, ...]
    body: dict[str, Any]


def make_app(phones: Iterable[PhoneSpec] = PHONES) -> web.Application:
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app[SIMULATOR] = Simulator(phones)
    app.router.add_route("*", "/{path:.*}", _handle)
    return app


def error_response(error: str, message: str) -> web.Response:
    return _response({"error": error, "message": message, "stacktrace": ""}, _STATUSES.get(error, 500))


def _response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode({"value": value}), status=status, content_type="application/json")


async def _handle(request: web.Request) -> web.Response:
    try:
        body = msgspec.json.decode(await request.read() or b"{}", type=dict[str, Any])
        value = _server_command(request.app[SIMULATOR], _Command(request.method, request.rel_url.parts[1:], body))
        return _response(await value if isinstance(value, Awaitable) else value)
    except WebDriverError as failure:
        return error_response(failure.error, str(failure))
    except KeyError as missing:
        return error_response("invalid argument", f"The parameter {missing} is required")
    except (TypeError, ValueError, AttributeError) as wrong:
        return error_response("invalid argument", f"A parameter is malformed: {wrong}")


def _server_command(simulator: Simulator, command: _Command) -> object:
    match command.method, *command.path:
        case "GET", "status":
            return {"ready": True, "message": "The simulated phones are ready"}
        case "GET", "appium", "sessions":
            if not simulator.session_discovery:
                raise WebDriverError("unknown error", "The insecure feature 'session_discovery' has not been enabled")
            return [{"id": s.id, "created": s.created_ms, "capabilities": s.capabilities} for s in simulator.sessions()]
        case "POST", "session":
            asked = command.body["capabilities"]
            session = simulator.create(asked.get("alwaysMatch", {}) | next(iter(asked.get("firstMatch", [])), {}))
            return {"sessionId": session.id, "capabilities": session.capabilities}
        case "DELETE", "session", session_id:
            simulator.delete(simulator.use(session_id).id)
            return None
        case _, "session", session_id, *rest:
            return _session_command(simulator.use(session_id), command._replace(path=tuple(rest)))
    raise _unknown_command()


def _session_command(session: Session, command: _Command) -> object:
    phone, body = session.phone, command.body
    match command.method, *command.path:
        case "GET", "timeouts":
            return {"command": round(session.command_timeout * 1000), "implicit": 0}
        case "GET", "appium", "capabilities":
            return {"capabilities": session.capabilities}
        case "GET", "source":
            return page_source.page_source(phone)
        case "GET", "screenshot":
            return _screenshot(phone, phone.screen)
        case "GET", "window", "rect":
            return phone.rect(phone.screen)._asdict()
        case "POST", "elements":
            return [session.reference(widget) for widget in page_source.find(phone, body["using"], body["value"])]
        case "POST", "element":
            return session.reference(_first(page_source.find(phone, body["using"], body["value"])))
        case "GET", "element", "active":
            return session.reference(_first([widget for widget in phone.widgets() if widget.focused]))
        case _, "element", element_id, *rest:
            return _element_command(phone, session.widget(element_id), command._replace(path=tuple(rest)))
        case "POST", "execute", "sync":
            return mobile.execute(phone, body["script"], next(iter(body["args"]), {}))
        case "POST", "actions":
            session.perform(body["actions"])
        case "DELETE", "actions":
            pass
        case "POST", "back":
            phone.back()
        case _:
            raise _unknown_command()
    return None


def _element_command(phone: Phone, widget: Widget, command: _Command) -> object:
    match command.method, *command.path:
        case "GET", "text":
            return widget.text
        case "GET", "rect":
            return phone.rect(widget.box)._asdict()
        case "GET", "displayed" | "enabled":
            return True
        case "GET", "attribute", name:
            return page_source.attributes(phone, widget).get(name)
        case "GET", "screenshot":
            return _screenshot(phone, widget.box)
        case "POST", "click":
            phone.tap(widget)
        case "POST", "value" | "clear" as edit:
            if widget.kind != "field":
                raise WebDriverError("element not interactable", f"The element '{widget.name}' takes no text")
            keys = command.body["text"] if edit == "value" else ""
            phone.tap(widget)
            # UiAutomator2 replaces a field's text, and XCUITest adds to it.
            if edit == "clear" or phone.android:
                phone.draft = ""
            phone.type(keys)
        case _:
            raise _unknown_command()
    return None


def _screenshot(phone: Phone, area: Box) -> Awaitable[str]:
    return asyncio.to_thread(drawing.screenshot, tuple(phone.widgets()), phone.screen, phone.pixels_per_point, area)


def _first(widgets: list[Widget]) -> Widget:
    if not widgets:
        raise WebDriverError("no such element", "No element on the screen matches")
    return widgets[0]


def _unknown_command() -> WebDriverError:
    return WebDriverError("unknown command", "A simulated phone does not have this command")
