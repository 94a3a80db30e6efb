"""Writes the reference pages from the code: `make docs`. `make lint` fails when they are out of date."""

import asyncio
import json
import sys
import typing
from pathlib import Path

from pydantic import BaseModel

from devicegate.durations import format_duration
from devicegate.refusal import Code
from devicegate.settings import Settings, Worker
from devicegate_broker.assistant import definition as assistant
from devicegate_broker.policy.capabilities import ALLOWED
from devicegate_broker.tools import devices, sessions
from devicegate_broker.workers.appium import AppiumWorker
from devicegate_edge import auth_tools
from devicegate_edge.operations import OPERATIONS

MARK = "<!-- Below this line, `make docs` writes the page from the code. -->\n"


def nested_section(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(nested_section, typing.get_args(annotation))), None)


def shown_default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, float):
        return f"`{format_duration(value).replace(' min', 'm').replace(' ', '')}`"
    if isinstance(value, tuple):
        value = ", ".join(value)
    return f"`{value}`" if value or value == 0 else ""


def settings_tables(section=Settings, path=""):
    rows, below = [], []
    for field in section.model_fields.values():
        if nested := nested_section(field.annotation):
            suffix = {dict: ".<name>", tuple: "[]"}.get(typing.get_origin(field.annotation), "")
            below.append(settings_tables(nested, f"{path}.{field.alias}{suffix}".lstrip(".")))
        else:
            rows.append(f"| `{field.alias}` | {shown_default(field)} | {field.description} |\n")
    title = f"`{path}`" if path else "Top level"
    return "".join([f"\n### {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n", *rows, *below])


def tool_entry(definition):
    schema, arguments = definition["inputSchema"], []
    for name, described in schema["properties"].items():
        values = ", ".join(map(str, described.get("enum", ())))
        if name != "sessionId" or "description" in described:
            shown = f"**`{name}`**" if name in schema.get("required", ()) else f"`{name}`"
            arguments.append(shown + (f" ({values})" if values else ""))
    cells = (f"`{definition['name']}`", definition["description"], "; ".join(arguments))
    return "| " + " | ".join(cell.replace("|", "\\|").replace("\n", " ") for cell in cells) + " |\n"


async def device_tools():
    return (await AppiumWorker(Worker(name="any", kind="appium", url="http://localhost")).offer()).tools


def tool_tables():
    definitions = [sessions.DEFINITION, devices.DEFINITION, *asyncio.run(device_tools()), assistant.DEFINITION]
    definitions += [json.loads(tool.definition_json) for tool in auth_tools.DESCRIBED]
    operations = [
        f"| `{name.replace('.', '/')}` | {', '.join(f'`{argument}`' for argument in operation.arguments)} |\n"
        for name, operation in sorted(OPERATIONS.items())
    ]
    allowed = ", ".join(f"`{name}`" for name in ALLOWED)
    codes = ", ".join(f"`{code}`" for code in typing.get_args(Code))
    return "".join(
        [
            "\n| Tool | Does | Arguments |\n|---|---|---|\n",
            *map(tool_entry, definitions),
            f"\n## Capabilities that a caller may give\n\nWith or without `appium:`: {allowed}.\n",
            f"\n## Reason codes\n\n{codes}\n\n",
            "After `unavailable` nothing was done. After `outcome_unknown` it may have been, so read first.\n",
            "\n## Management operations\n\n| Operation | Arguments |\n|---|---|\n",
            *operations,
        ]
    )


PAGES = {"settings.md": settings_tables, "tools.md": tool_tables}

if __name__ == "__main__":
    for name, generate in PAGES.items():
        page = Path(__file__).with_name(name)
        present = page.read_text(encoding="utf-8")
        fresh = present.partition(MARK)[0] + MARK + generate()
        if "--check" not in sys.argv:
            page.write_text(fresh, encoding="utf-8")
        elif fresh != present:
            sys.exit(f"docs/{name} is out of date: run `make docs`")
