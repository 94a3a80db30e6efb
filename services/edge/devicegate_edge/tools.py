"""The tools as the edge knows them: how to read their arguments, what to ask AuthZ, and who is shown what."""

import copy
from collections.abc import Iterator
from typing import Any

import msgspec

from devicegate.access import APPIUM_ADMIN, ScopeRules
from devicegate.authz.v1.authz_pb2 import CheckRequest, Scopes
from devicegate.broker.v1 import broker_pb2
from devicegate.cache import Cache
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import did_you_mean
from devicegate.settings import Auth
from devicegate_edge import auth_tools
from devicegate_edge.convert import compile_arguments
from devicegate_edge.jsonrpc import encode
from devicegate_edge.revisions import mirrored_arguments

_ACTION_ARGUMENTS = ("action", "operation")


class Tool:
    def __init__(self, described: broker_pb2.Tool, auth: Auth, rules: ScopeRules) -> None:
        self.name = described.name
        self.bulky = described.bulky
        self.may_be_public = described.may_be_public
        self.definition: dict[str, Any] = msgspec.json.decode(described.definition_json)
        schema = self.definition["inputSchema"]
        properties = schema.setdefault("properties", {})
        if isinstance(properties.get("capabilities"), dict):
            properties["capabilities"]["contentMediaType"] = "application/json"
        # Some clients add a session id to every call. A tool that takes none drops it.
        self.convert = compile_arguments(schema, dict.fromkeys(("sessionId", *auth.session_id_args), "sessionId"))
        self.action_argument = next((name for name in _ACTION_ARGUMENTS if name in properties), "")
        self.actions: list[str] = properties[self.action_argument].get("enum", []) if self.action_argument else []
        self._default_action = properties[self.action_argument].get("default") if self.action_argument else None
        self.mirrored = dict(mirrored_arguments(schema))
        self._described = described
        self._rules = rules
        self._checks = {action: self._new_check(action) for action in ("", *self.actions)}

    def check_for(self, arguments: dict[str, Any]) -> CheckRequest:
        """What to ask AuthZ, without the credential. It is shared, so copy it before changing it."""
        action = arguments.get(self.action_argument, self._default_action)
        if not isinstance(action, str):
            return self._checks[""]
        if check := self._checks.get(action):
            return check
        # An action that is free text goes into the decision, and so the audit line, only if the settings name it.
        action = action.strip().lower()
        return self._new_check(action) if self._rules.names(f"{self.name}:{action}") else self._checks[""]

    def allows(self, who: Identity, action: str) -> bool:
        return not self._rules.missing(who, self._rules.needed(self._checks[action]))

    def _new_check(self, action: str) -> CheckRequest:
        described = self._described
        required = [described.required_scopes[key].names for key in {"", action} if key in described.required_scopes]
        return CheckRequest(
            action=f"{self.name}:{action}" if action else self.name,
            required_scopes=[scope for names in required for scope in names],
            default_scopes=Scopes(names=described.default_scopes.names)
            if described.HasField("default_scopes")
            else None,
        )


class Toolbox:
    """One version of the Broker's catalog under one version of the settings."""

    def __init__(self, catalog: broker_pb2.GetCatalogResponse, auth: Auth, credential_in_arguments: bool) -> None:
        self.catalog = catalog
        self._auth = auth
        self._credential_in_arguments = credential_in_arguments
        self.rules = rules = ScopeRules(auth)
        self.tools = {each.name: Tool(each, auth, rules) for each in (*catalog.tools, *auth_tools.DESCRIBED)}
        self._resources = msgspec.json.decode(catalog.resources_json or b"[]")
        self._templates = msgspec.json.decode(catalog.templates_json or b"[]")
        self._listings: Cache[tuple[object, ...], bytes] = Cache(512)

    def listing(self, who: Identity | None) -> bytes:
        """The `tools/list` result. Without a caller, as `--httpStream` allows, it shows everything."""
        key = (self._hidden(who), tuple(who.scopes), tuple(who.roles)) if who else ()
        listed = self._listings.get(key)
        if listed is None:
            listed = encode({"tools": [self._as_listed(*each) for each in self.visible(who)]})
            self._listings.put(key, listed, float("inf"))
        return listed

    def resources(self, who: Identity | None) -> bytes:
        return encode({"resources": self._of_tenant(who, self._resources, "uri") if who else []})

    def templates(self, who: Identity | None) -> bytes:
        if not who or self.rules.missing(who, [APPIUM_ADMIN]):
            return b'{"resourceTemplates":[]}'
        return encode({"resourceTemplates": self._of_tenant(who, self._templates, "uriTemplate")})

    def visible(self, who: Identity | None) -> Iterator[tuple[Tool, list[str]]]:
        """Each with the actions that the caller may use."""
        hidden = self._hidden(who) if who else ()
        for tool in self.tools.values():
            actions = [
                action
                for action in tool.actions or [""]
                if f"{tool.name}:{action}" not in hidden and (who is None or tool.allows(who, action))
            ]
            if actions and tool.name not in hidden:
                yield tool, actions

    def warnings(self) -> list[str]:
        if self.catalog.incomplete:
            return []
        known = [f"{name}:{action}".rstrip(":") for name, tool in self.tools.items() for action in ("", *tool.actions)]
        lowered = {name.lower() for name in known}
        named = {"toolScopes": self._auth.tool_scopes, "publicTools": self._auth.public_tools}
        return [
            f"auth.{setting} names '{name}', which is no tool or action here.{did_you_mean(name, known)}"
            for setting, names in {**named, "sessionTools": self._auth.session_tools}.items()
            for name in names
            if name.lower().replace(" ", "") not in lowered
        ]

    def _hidden(self, who: Identity) -> tuple[str, ...]:
        return tuple(self.catalog.hidden[who.tenant].names) if who.tenant in self.catalog.hidden else ()

    def _of_tenant(self, who: Identity, entries: list[dict[str, Any]], named_by: str) -> list[dict[str, Any]]:
        hidden = set(self._hidden(who))
        return [entry for entry in entries if entry[named_by] not in hidden]

    def _as_listed(self, tool: Tool, actions: list[str]) -> dict[str, Any]:
        definition = copy.deepcopy(tool.definition)
        properties = definition["inputSchema"]["properties"]
        if tool.actions:
            properties[tool.action_argument]["enum"] = actions
        for name, schema in list(properties.items()):
            # These two are for us, and some clients refuse keywords that they do not know.
            if isinstance(schema, dict):
                schema.pop("contentMediaType", None)
                if not set(schema.pop("x-actions", actions)).intersection(actions):
                    del properties[name]
        if self._credential_in_arguments:
            properties[self._auth.credential_arg] = {"type": "string", "description": "Session token, API key or JWT."}
        return definition
