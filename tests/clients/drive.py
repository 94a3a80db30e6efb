"""Drives a session with the official Python client 1.x and prints the results: python drive.py URL [KEY]

Without a key it signs in, and knows nothing but the URL.
"""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata


async def drive(client):
    """Both versions of the client have this `call_tool`."""
    results = []

    async def call(tool, **arguments):
        results.append((await client.call_tool(tool, arguments)).model_dump(by_alias=True, mode="json"))
        return results[-1]["content"][0].get("text")

    await client.list_tools()
    await call("appium_session_management", action="create", platform="android")
    found = await call("appium_find_element", strategy="id", selector="save")
    await call("appium_gesture", action="tap", elementUUID=found.split("'")[1])
    await call("appium_screenshot")
    await call("appium_session_management", action="delete")
    return results


class Person:
    """Fills in the provider's form as a browser would, and keeps what the client stores."""

    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client

    async def visit(self, url):
        answer = httpx.post(url, data={"sub": "olivia"}, trust_env=False)
        assert answer.is_redirect, answer.text
        self.sent_back = httpx.URL(answer.headers["Location"]).params

    async def come_back(self):
        assert "code" in self.sent_back, self.sent_back
        return self.sent_back["code"], self.sent_back["state"]


async def main(url, key=None):
    person = Person()
    metadata = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/callback"])
    auth = None if key else OAuthClientProvider(url, metadata, person, person.visit, person.come_back)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with (
        httpx.AsyncClient(headers=headers, auth=auth, timeout=70, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write) as client,
    ):
        await client.initialize()
        print(json.dumps(await drive(client)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
