"""Every tool that the Broker serves, with the scopes that it needs and the tenants that cannot use it."""

import hashlib
from typing import Any

import msgspec

from devicegate.access import APPIUM_ADMIN, ASSISTANT_USE
from devicegate.broker.v1.broker_pb2 import GetCatalogResponse, Names, Tool
from devicegate.settings import Tenant
from devicegate_broker.assistant import definition as assistant
from devicegate_broker.assistant.accounts import READING
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.tools import devices, sessions
from devicegate_broker.tools.forwarding import HOST_TOOLS
from devicegate_broker.workers.interface import SESSION_TOOL, Offer

_ADMIN = Names(names=[APPIUM_ADMIN])
_BULKY = {"appium_screenshot", "appium_get_page_source", "appium_mobile_file", "appium_screen_recording"}
_BULKY |= {"generate_locators"}


class Catalog:
    """A snapshot of the settings and the workers' offers."""

    def __init__(self, fleet: Fleet) -> None:
        self._sources = _sources(fleet)
        settings = fleet.settings
        members = [fleet.member(worker.name) for worker in settings.workers]
        # Both kinds take the same arguments. Where both have a tool, our own shorter description is used.
        offers = [m.offer for m in sorted(members, key=lambda m: m.described.kind != "appium") if m.offer]
        definitions: dict[str, dict[str, Any]] = {
            d["name"]: d for d in (sessions.DEFINITION, devices.DEFINITION, assistant.DEFINITION)
        }
        own = set(definitions)
        for offer in offers:
            for definition in offer.tools:
                definitions.setdefault(definition["name"], definition)
        resources = {resource["uri"]: resource for offer in offers for resource in offer.resources}
        templates = {template["uriTemplate"]: template for offer in offers for template in offer.templates}

        # For each tool that works on a session: its arguments, besides `sessionId`, that carry a session id.
        self.session_tools: dict[str, tuple[str, ...]] = {}
        self.creating_tools = set(settings.auth.session_tools) - own
        self.response = GetCatalogResponse(
            resources_json=msgspec.json.encode(list(resources.values())),
            templates_json=msgspec.json.encode(list(templates.values())),
            incomplete=any(member.offer is None for member in members),
        )
        for name, definition in definitions.items():
            tool = Tool(name=name, definition_json=msgspec.json.encode(definition), bulky=name in _BULKY)
            properties = definition["inputSchema"].get("properties", {})
            further = tuple(
                each for each in settings.auth.session_id_args if each in properties and each != "sessionId"
            )
            if name == SESSION_TOOL:
                tool.required_scopes["attach"].CopyFrom(_ADMIN)
            elif name == assistant.NAME:
                tool.default_scopes.names.append(ASSISTANT_USE)
            elif name in HOST_TOOLS:
                tool.required_scopes[""].CopyFrom(_ADMIN)
                tool.default_scopes.CopyFrom(_ADMIN)
            elif name in own or name in self.creating_tools:
                pass
            elif further or "sessionId" in properties:
                self.session_tools[name] = further
            else:
                tool.default_scopes.CopyFrom(_ADMIN)
                tool.may_be_public = True
            self.response.tools.append(tool)
        everything = {*definitions, *resources, *templates}
        names_of = {member.name: _names(member.offer) for member in members if member.offer}
        for tenant, workers in fleet.inventory.workers_of.items():
            offered = own.union(*(names_of.get(worker, ()) for worker in workers))
            if hidden := sorted(everything - offered) + _hidden_by_profile(settings.tenants[tenant]):
                self.response.hidden[tenant].names.extend(hidden)
        self.response.version = hashlib.sha256(self.response.SerializeToString(deterministic=True)).hexdigest()

    def is_current(self, fleet: Fleet) -> bool:
        sources = _sources(fleet)
        return len(sources) == len(self._sources) and all(a is b for a, b in zip(sources, self._sources, strict=True))


def _names(offer: Offer) -> set[str]:
    kinds = ((offer.tools, "name"), (offer.resources, "uri"), (offer.templates, "uriTemplate"))
    return {entry[field] for entries, field in kinds for entry in entries}


def _hidden_by_profile(tenant: Tenant) -> list[str]:
    if not tenant.mobilerun.api_key_env:
        return [assistant.NAME]
    allowed = assistant.OPERATIONS if tenant.mobilerun.profile == "full" else READING
    return [f"{assistant.NAME}:{operation}" for operation in assistant.OPERATIONS if operation not in allowed]


def _sources(fleet: Fleet) -> list[object]:
    return [fleet.settings, *(member.offer for member in fleet.members.values())]
