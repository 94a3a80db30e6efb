"""How a device tool is declared: its MCP definition and its handler, side by side."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.interface import Arguments

Schema = dict[str, Any]
# Gives the result's text, or a whole MCP result as JSON.
Handler = Callable[[Driver, Arguments], Awaitable[str | bytes]]


def field(kind: str, description: str, **constraints: Any) -> Schema:
    return {"type": kind, "description": description, **constraints}


_SESSION = field("string", "Default: the current one.")


def need(arguments: Arguments, purpose: str, *names: str) -> None:
    if missing := [name for name in names if arguments.get(name) is None]:
        raise Refusal("invalid_argument", f"{purpose} needs {' and '.join(missing)}.")


def given(arguments: Arguments, *names: str) -> Arguments:
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def about_element(element_id: str, detail: str) -> str:
    """Clients parse the first line."""
    return f"elementId '{element_id}'\n{detail}"


class Tool:
    """Decorate one handler with the tool itself, or one for each action with `action`."""

    def __init__(
        self,
        name: str,
        description: str,
        properties: Mapping[str, Schema] | None = None,
        *,
        required: Sequence[str] = (),
        read_only: bool = False,
    ) -> None:
        self.name = name
        self._description = description
        self._properties = properties or {}
        self._required = required
        self._read_only = read_only
        self._handler: Handler | None = None
        self._actions: dict[str, tuple[Handler, Sequence[str]]] = {}
        TOOLS[name] = self

    def __call__(self, handler: Handler) -> Handler:
        self._handler = handler
        return handler

    def action(self, name: str, needs: Sequence[str] = ()) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self._actions[name] = (handler, needs)
            return handler

        return register

    def command(self, action: str, done: str, *, android: str = "", ios: str = "", passes: Sequence[str] = ()) -> None:
        """An action that is one `mobile:` command, on the platforms that have one."""

        @self.action(action)
        async def run(driver: Driver, arguments: Arguments) -> str:
            if not (command := driver.choose(android, ios)):
                raise Refusal("unsupported", f"The action {action} works only on {'Android' if android else 'iOS'}.")
            await driver.execute(command, given(arguments, *passes))
            return done

    def definition(self) -> dict[str, Any]:
        action = {"action": {"type": "string", "enum": list(self._actions)}} if self._actions else {}
        schema: Schema = {
            "type": "object",
            "properties": {**action, **self._properties, "sessionId": _SESSION},
            "additionalProperties": False,
        }
        if required := [*action, *self._required]:
            schema["required"] = required
        annotations = {"readOnlyHint": self._read_only, "openWorldHint": False}
        return {"name": self.name, "description": self._description, "inputSchema": schema, "annotations": annotations}

    def run(self, driver: Driver, arguments: Arguments) -> Awaitable[str | bytes]:
        need(arguments, self.name, *self._required)
        if self._handler:
            return self._handler(driver, arguments)
        action = arguments.get("action", "")
        if action not in self._actions:
            suggestion = did_you_mean(action, self._actions)
            raise Refusal("unsupported", f"{self.name} has no action {quoted(action)} on this device.{suggestion}")
        handler, needs = self._actions[action]
        need(arguments, f"The action {action}", *needs)
        return handler(driver, arguments)


# Filled when the `tools` package is imported.
TOOLS: dict[str, Tool] = {}
