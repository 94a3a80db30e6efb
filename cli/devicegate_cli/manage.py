"""What the commands that manage a running gateway share: the call, and tables that are safe to print."""

import functools
import http.client
import json
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

Json = dict[str, Any]

_TIMEOUT_SECONDS = 70


class Gateway(NamedTuple):
    url: str
    key: str
    as_json: bool

    def call(self, operation: str, **arguments: object) -> Json:
        """No redirect is followed, so the key goes nowhere but to `url`."""
        try:
            url = urllib.parse.urlsplit(self.url if "://" in self.url else f"http://{self.url}")
            kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            connection = kind(url.hostname or "", url.port, timeout=_TIMEOUT_SECONDS)
            base = url.path.rstrip("/").removesuffix("/mcp").removesuffix("/sse")
            headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
            connection.request("POST", f"{base}/api/v1/{operation}", json.dumps(arguments), headers)
            response = connection.getresponse()
            body = response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.strerror or error if isinstance(error, OSError) else "it is not a valid address or reply"
            raise click.ClickException(f"cannot reach the gateway (see --url): {cause}") from None
        try:
            answer: Json = json.loads(body)
            if response.status == 200:
                return answer
            problem = f"[{answer['error']['code']}] {answer['error']['message']}"
        except (ValueError, KeyError, TypeError):
            problem = f"--url answered with status {response.status}, and does not look like a gateway"
        raise click.ClickException(printable(problem))

    def show(self, answer: Json, for_people: str) -> None:
        click.echo(json.dumps(answer, indent=2) if self.as_json else for_people)


def _credential(text: str) -> str:
    key = text.strip().removeprefix("Bearer ").strip()
    if not key.isascii() or not key.isprintable():
        raise click.BadParameter("must be one line of ASCII")
    return key


def with_gateway(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--url",
        type=str.strip,
        metavar="URL",
        envvar="DEVICEGATE_URL",
        default="http://127.0.0.1:8080",
        show_envvar=True,
    )
    @click.option("--key", type=_credential, metavar="KEY", envvar="DEVICEGATE_KEY", required=True, show_envvar=True)
    @click.option("--json", "as_json", is_flag=True, help="Print JSON for a script.")
    @functools.wraps(command)
    def run(url: str, key: str, as_json: bool, **options: Any) -> None:
        command(Gateway(url, key, as_json), **options)

    return run


def printable(value: object) -> str:
    """A model wrote some of this, so nothing in it may move the cursor, reverse the text or fake a line."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ",".join(value)
    text = (
        json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict | list)
        else "-"
        if value in (None, "")
        else str(value)
    )
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def table(rows: Sequence[Json], columns: Sequence[str], empty: str) -> str:
    if not rows:
        return empty
    cells = [[column.upper() for column in columns], *([printable(row.get(c)) for c in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
