"""Reads the settings file, lays the environment over it, and explains mistakes."""

import json
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from devicegate.errors import StartupError
from devicegate.refusal import did_you_mean, quoted
from devicegate.settings.environment import ADDITIONS, unquoted
from devicegate.settings.root import Settings
from devicegate.settings.values import Scalar, fold

_PREFIX = "APPIUM_MCP_AUTH_"
_MOBILERUN_KEY = "tenants.default.mobilerun.apiKeyEnv"
VARIABLES = {
    _PREFIX + "API_KEYS": "auth.apiKeys",
    _PREFIX + "OAUTH": "auth.oauth",
    _PREFIX + "ARG": "auth.credentialArg",
    _PREFIX + "PUBLIC_TOOLS": "auth.publicTools",
    _PREFIX + "TOOL_SCOPES": "auth.toolScopes",
    _PREFIX + "DEFAULT_SCOPES": "auth.defaultScopes",
    _PREFIX + "ADMIN_ROLE": "auth.adminRole",
    _PREFIX + "SESSION_TTL_MS": "auth.sessionTtlMs",
    _PREFIX + "RATE_LIMIT": "auth.rateLimit",
    _PREFIX + "MAX_SESSIONS": "auth.maxSessions",
    _PREFIX + "ENFORCE_OWNERSHIP": "auth.enforceOwnership",
    _PREFIX + "SESSION_ID_ARGS": "auth.sessionIdArgs",
    _PREFIX + "SESSION_TOOLS": "auth.sessionTools",
    _PREFIX + "AUDIT": "auth.audit",
    _PREFIX + "GATEWAY_HEADER": "auth.gatewayHeader",
    "MOBILERUN_BASE_URL": "mobilerun.baseUrl",
    "MCP_POLICY_PROFILE": "tenants.default.mobilerun.profile",
    # The later one wins. The settings hold only the variable's name, so the key stays with the Broker.
    "MOBILERUN_CLOUD_API_KEY": _MOBILERUN_KEY,
    "MOBILERUN_API_KEY": _MOBILERUN_KEY,
}
_JSON_VALUED = {"auth.apiKeys", "auth.oauth", "auth.toolScopes"}
# JSON writers spell an emoji as two escapes, which is the one part of JSON that the YAML parser refuses.
_ESCAPED_PAIR = re.compile(rb"(?<!\\)\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
# What pasting leaves in a file, and the parser's messages do not name.
_HINTS = {
    rb"(?m)^\s*```": "Remove the ``` lines",
    rb"(?m)^[ \t]*/[/*]": "Comments start with #",
    rb"\xc2\xa0": "The file has non-breaking spaces: replace them with plain ones",
    rb"(?m)^ *\t+[\w-]": "Indent with spaces, not tabs",
}
_PLAINER = {
    "datetime_from_date_parsing": "must be a date such as 2030-01-31 or 2030-01-31T18:00:00Z, or Unix time",
    "missing": "is required",
    "model_type": "must be a mapping of names to values",
    "dict_type": "must be a mapping of names to values",
    "tuple_type": "must be a list",
}


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{quoted(key.value)} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _keep_spelling(loader: _Loader, node: yaml.ScalarNode) -> Scalar:
    scalar = Scalar(node.value)
    scalar.value = node.value
    # A capability may be a real number or boolean. YAML's further guesses (dates, octal, `no`) stay text,
    # and so does a number that would lose its spelling, such as the version 17.10.
    with suppress(ValueError):
        if json.dumps(value := json.loads(node.value.lower())) == node.value.lower():
            scalar.value = value
    return scalar


def _refuse_tag(loader: _Loader, tag: str, node: yaml.Node) -> None:
    # The parser's own message repeats the tag, which is an unquoted secret that starts with `!`.
    raise yaml.MarkedYAMLError(problem="put quotes around a value that starts with !", problem_mark=node.start_mark)


def _join_surrogates(match: re.Match[bytes]) -> bytes:
    return str(json.loads(b'"' + match[0] + b'"')).encode()


for _kind in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _keep_spelling)
_Loader.add_multi_constructor("", _refuse_tag)
_Loader.add_constructor("tag:yaml.org,2002:value", _keep_spelling)


def read_file(path: Path | None) -> bytes:
    try:
        return path.read_bytes() if path else b""
    except OSError as error:
        raise StartupError(f"cannot read the settings file {path}: {error.strerror}") from None


def load(path: Path | None, environment: Mapping[str, str]) -> Settings:
    return parse(read_file(path), environment, str(path or "settings"))


def parse(content: bytes, environment: Mapping[str, str], source: str = "settings") -> Settings:
    try:
        document = yaml.load(_ESCAPED_PAIR.sub(_join_surrogates, content), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        # The parser's own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise StartupError(f"{source}, line {line}: {error.problem}{_hint(content)}") from None
    except yaml.YAMLError:
        raise StartupError(f"{source} is not UTF-8 or UTF-16 text") from None
    if not isinstance(document, dict):
        raise StartupError(f"{source} must be a mapping of names to values")
    origins = _apply_variables(document, environment)
    _add(document, json.loads(environment.get(ADDITIONS, "{}")))
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        raise StartupError("\n".join(_explain(error, source, origins)[:20])) from None
    except RecursionError:
        raise StartupError(f"{source} is nested too deeply, or an alias in it refers to itself") from None


def _hint(content: bytes) -> str:
    return next((f". {hint}." for pattern, hint in _HINTS.items() if re.search(pattern, content)), "")


def _apply_variables(document: dict[str, Any], environment: Mapping[str, str]) -> dict[str, str]:
    """Gives the settings that came from variables, with each one's name."""
    for name in environment:
        if name.startswith(_PREFIX) and name not in VARIABLES and not _set_by_kubernetes(name):
            raise StartupError(f"{name} is not a known variable.{did_you_mean(name, VARIABLES)}")
    origins = {}
    for name, path in VARIABLES.items():
        text = unquoted(environment.get(name, ""))
        if not text:
            continue
        text = name if path == _MOBILERUN_KEY else text
        try:
            value: Any = json.loads(text) if path in _JSON_VALUED else text
        except json.JSONDecodeError as error:
            raise StartupError(f"{name} is not valid JSON: {error.msg} at character {error.pos + 1}") from None
        for part in reversed(path.split(".")):
            value = {part: value}
        _add(document, value, replace_at=path.count("."))
        origins[path] = name
    return origins


def _set_by_kubernetes(name: str) -> bool:
    """A Service left over from the old tool puts its address into every pod under this same prefix."""
    return name.startswith((_PREFIX + "SERVICE_", _PREFIX + "PORT"))


def _add(document: dict[str, Any], additions: dict[str, Any], replace_at: int = -1) -> None:
    for name, value in additions.items():
        key = next((key for key in document if fold(str(key)) == fold(name.rstrip("!"))), name.rstrip("!"))
        present = document.get(key)
        if replace_at == 0 or name.endswith("!") or present is None:
            document[key] = value
        elif isinstance(value, dict):
            # Anything but a mapping here is a mistake, which validation will name.
            if isinstance(present, dict):
                _add(present, value, replace_at - 1)
        elif isinstance(value, list):
            document[key] = [*present, *value] if isinstance(present, list) else [present, *value]
        else:
            document[key] = value


def _explain(error: ValidationError, source: str, origins: dict[str, str]) -> list[str]:
    lines = []
    problems = error.errors(include_url=False)
    for problem in problems:
        # A list whose entries are wrong is also reported as too short.
        if problem["type"] == "too_short" and problem["input"]:
            continue
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        message = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        named = [name for key, name in origins.items() if path.startswith(key) or key.split(".")[-1] in message]
        lines.append(": ".join(filter(None, (named[0] if named else source, path, message))))
    return lines
