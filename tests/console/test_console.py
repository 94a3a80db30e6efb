"""The console in real Chromium, and the API under it. Phones and Mobilerun are simulated.

With CONSOLE_SCREENSHOTS set to a folder, each page is saved there, wide and narrow.
"""

import asyncio
import os
import re

import pytest
import pytest_asyncio
from oidc_provider_mock import User, run_server_in_thread
from playwright.async_api import async_playwright, expect
from yarl import URL

from tests.support import unguarded
from tests.support.gateway import Gateway, key_of, key_record, running_gateway
from tests.support.mobilerun import simulated_mobilerun
from tests.support.phones import simulated_phones
from tests.support.programs import eventually, require
from tests.support.turns import APPROVE, USE, Agent, card_ids

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=20_000)

CONSOLE = {"X-Devicegate-Console": "1"}
KEYS = [
    key_record("alice", "acme", ["appium:use", USE]),
    key_record("ci-bot", "acme"),
    key_record("pat", "acme", ["appium:use", APPROVE], roles=["admin"]),
    key_record("gina", "globex", ["appium:use", APPROVE], roles=["admin"], subject="alice"),
    key_record("operator", roles=["operator"]),
]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    olga = User(sub="olga", claims={"rights": ["appium:use", APPROVE]})
    with (
        simulated_mobilerun() as mobilerun,
        simulated_phones(3, ios=1) as phones,
        run_server_in_thread(user_claims=[olga]) as provider,
    ):
        issuer = {"issuer": f"http://localhost:{provider.server_port}", "audience": "console", "tenant": "acme"}
        issuer |= {"clientId": "console", "clientSecretEnv": "CONSOLE_SECRET", "scopeClaim": "rights"}
        auth = {"apiKeys": KEYS, "oauth": [issuer | {"consoleScopes": ["openid"]}], "rateLimit": "100000/1h"}
        worker = phones.worker()
        for device in worker["devices"]:
            device["pool"] = "shared" if device["platform"] == "ios" else "lab"
        settings = mobilerun.settings(auth=auth, workers=[worker])
        settings["tenants"]["acme"] |= {"pools": ["lab", "shared"], "maxSessions": 10, "maxTurns": 8}
        settings["tenants"]["globex"]["pools"] = ["shared"]
        env = mobilerun.env | {"CONSOLE_SECRET": "secret-of-console"}
        gateway = Gateway(tmp_path_factory.mktemp("console"), settings, env=env)
        gateway.write_settings(settings | {"publicUrl": gateway.base})
        gateway.mobilerun = mobilerun
        try:
            gateway.start()
            yield gateway
        finally:
            gateway.kill()
        assert "Traceback" not in gateway.logs()
        assert "secret-of-" not in gateway.logs()


@pytest_asyncio.fixture(loop_scope="module", autouse=True)
async def no_sessions_left(gateway):
    yield
    for session in (await api(gateway, "operator", "sessions/list")).json["sessions"]:
        await api(gateway, "operator", "sessions/end", id=session["id"])


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = require("chromium")
    flags = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ]
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=flags)


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, gateway):
    """On the way out, the console may have logged no error, broken no policy and asked nobody else for anything."""
    page, faults = await browser.new_page(viewport={"width": 1100, "height": 720}), []

    def note(fault, wrong=True):
        if wrong and page.url.startswith(gateway.base):
            faults.append(fault)

    def is_foreign(request):
        return not request.is_navigation_request() and not request.url.startswith((f"{gateway.base}/", "data:"))

    page.on("console", lambda message: note(message.text, message.type in ("error", "warning")))
    page.on("pageerror", note)
    page.on("request", lambda request: note(request.url, is_foreign(request)))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    await page.close()
    assert faults == []


async def api(gateway, name, operation, /, **arguments):
    return await gateway.caller(name).http(url=f"{gateway.base}/api/v1/{operation}", json=arguments)


async def press(within, label):
    await within.get_by_role("button", name=label, exact=True).click()


async def sign_in(page, url):
    await page.goto(url)
    await page.get_by_label("API key").fill(f" {key_of('pat')} ")
    await press(page, "Sign in")
    await expect(page.locator("#me")).to_have_text("pat · acme")


async def fits_every_screen(page, name):
    for kind, width in (("narrow", 375), ("wide", 1100)):
        await page.set_viewport_size({"width": width, "height": 720})
        if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{kind}.png", full_page=True)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width


async def test_a_person_follows_the_agents_link_and_decides_cards(gateway, page):
    alice, markup = Agent(gateway, "alice"), '<img src=x onerror="alert(1)"><b>Reset</b>'
    question_chat, _ = await alice.card("questions")
    chat = await alice.running()

    def open_card():
        upstream = gateway.mobilerun.chat(chat)
        upstream.cards[upstream.open_card("approval")]["input"] |= {"title": markup + "\u202e", "params": {"a": markup}}

    gateway.mobilerun.on_thread(open_card)
    (card,) = card_ids(await alice.read(chat, waitSeconds=30))
    link = re.search(r"http\S+", (await alice.permit(card, "once")).text)[0]
    turn = asyncio.create_task(alice.read(chat, waitSeconds=45))
    await sign_in(page, link)
    linked, question = page.locator(".card.linked"), page.locator(".card", has_text="Which day")
    await expect(linked.locator("h2")).to_have_text(markup + r"\u{202e}")
    await expect(linked).to_contain_text("Asked by alice")
    await expect(page.locator(".card img, .card b")).to_have_count(0)
    await fits_every_screen(page, "approvals")
    assert not turn.done()
    await press(linked, "Approve once")
    assert (await turn)["lastTurnOutcome"] == "completed"

    await press(question, "Send answer")
    await expect(page.get_by_role("alert")).to_have_text("Answer every question first.")
    await question.get_by_label("Saturday").check()
    await question.get_by_label("6pm").check()
    await question.get_by_label("own words").last.fill("At noon")
    await press(question, "Send answer")
    await expect(question).to_contain_text("Answered")
    assert (await alice.read(question_chat, waitSeconds=30))["lastTurnOutcome"] == "completed"
    sent = gateway.mobilerun.seen(r"^POST .*/question$")[-1].body["answers"]
    assert sent == [[{"label": "Saturday"}], [{"custom": "At noon"}]]
    await page.reload()
    await expect(page.get_by_text("The card in your link is closed")).to_be_visible()


async def test_an_admin_ends_a_session_drains_a_device_and_manages_a_key(gateway, page):
    await gateway.caller("pat").open()
    session = await gateway.caller("ci-bot").open()
    await sign_in(page, f"{gateway.base}/console#farm")
    await expect(page.locator("#screens img")).to_be_visible()
    await fits_every_screen(page, "farm")
    await press(page.locator("tr", has_text="ci-bot"), "End session")
    await expect(page.locator("tr", has_text="ci-bot")).to_have_count(0)
    assert "administrator" in (await gateway.caller("ci-bot").call("appium_screenshot", sessionId=session)).text
    row = page.locator("tr", has_text="android-3")
    for label, then, drained in (("Drain", "Enable", ["android-3"]), ("Enable", "Drain", [])):
        await press(row, label)
        await expect(row.get_by_role("button")).to_have_text(then)
        devices = (await api(gateway, "pat", "devices/list")).json["devices"]
        assert [device["name"] for device in devices if device["drained"]] == drained

    await page.get_by_role("link", name="Keys").click()
    await page.get_by_label("Subject").fill("nightly")
    await page.get_by_label("Scopes").fill("appium:use, assistant:use")
    await press(page, "Create key")
    made = gateway.bearer(await page.locator("#made-key").inner_text())
    assert {"assistant", "appium_screenshot"} <= set(await made.tools())
    row = page.locator("tr", has_text="nightly")
    await expect(row).to_be_visible()
    await fits_every_screen(page, "keys")
    await press(row, "Revoke")
    await expect(row).to_have_count(0)

    async def is_refused():
        return (await made.rpc("tools/list")).status == 401

    await eventually(is_refused)
    await press(page, "Sign out")
    await expect(page.get_by_label("API key")).to_be_visible()
    await expect(page.locator("#made-key")).to_have_count(0)
    assert await page.context.cookies() == []
    await fits_every_screen(page, "signin")


async def test_signing_in_at_an_issuer_comes_back_to_the_same_page(gateway, page):
    await page.goto(f"{gateway.base}/console/#farm")
    await page.get_by_role("link", name="Sign in at").click()
    await press(page, "olga")
    await expect(page.locator("#me")).to_contain_text("olga · acme")
    await expect(page.get_by_role("heading", name="Pool lab")).to_be_visible()
    await expect(page.locator("nav a:visible")).to_have_text([re.compile("Approvals"), "Farm"])
    (cookie,) = await page.context.cookies(gateway.base)
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")


async def visit(gateway, url, cookie="", method="GET", **options):
    return await gateway.bearer("").http(
        method, url, {"Cookie": cookie.split(";")[0]}, allow_redirects=False, **options
    )


async def test_a_callback_counts_only_where_the_sign_in_began(gateway):
    begun, other = [(await visit(gateway, f"{gateway.base}/console/login")).headers for _ in range(2)]
    asked, cookie = URL(begun["Location"]).query, begun["Set-Cookie"]
    assert asked["code_challenge_method"] == "S256" and "HttpOnly" in cookie
    back = URL(asked["redirect_uri"]).with_query(state=asked["state"], code="never-issued")
    changed = [{"state": "wrong"}, {"state": ""}, {"for": "1"}, {"iss": "another"}]
    for url, given in [(back, ""), (back, other["Set-Cookie"]), *((back.update_query(q), cookie) for q in changed)]:
        answer = await visit(gateway, url, given)
        assert (answer.status, "Set-Cookie" in answer.headers) == (400, False)
    # Only this one gets as far as the issuer, which does not know the code.
    assert (await visit(gateway, back, cookie)).status == 502


async def test_a_code_signs_in_once(gateway):
    begun = (await visit(gateway, f"{gateway.base}/console/login")).headers
    back = (await visit(gateway, begun["Location"], method="POST", data={"sub": "olga"})).headers["Location"]
    assert [(await visit(gateway, back, begun["Set-Cookie"])).status for _ in range(2)] == [303, 502]


async def test_the_cookie_serves_only_the_console_and_dies_at_sign_out(gateway):
    async def post(path, headers, **body):
        return await gateway.bearer("").http(url=gateway.base + path, headers=headers, json=body)

    async def status(headers):
        return (await post("/api/v1/farm/overview", headers)).status

    assert (await post("/console/signin", {}, key=key_of("pat"))).status == 403
    assert (await post("/console/signin", CONSOLE, key=key_of("pat") + "x")).status == 401
    given = (await post("/console/signin", CONSOLE, key=key_of("pat"))).headers["Set-Cookie"]
    assert "HttpOnly" in given and "SameSite=Strict" in given and "secret-of" not in given
    cookie = {"Cookie": given.split(";")[0]}
    ours = cookie | CONSOLE
    assert await status(cookie) == 401
    assert await status(ours | {"Origin": "https://elsewhere.example"}) == 403
    neighbour = ours | {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}
    assert await status(neighbour) == 401
    preflight = await gateway.bearer("").http("OPTIONS", f"{gateway.base}/api/v1/keys/list", neighbour)
    assert "Access-Control-Allow-Credentials" not in preflight.headers
    assert (await post("/mcp", ours, jsonrpc="2.0", id=1, method="tools/list")).status == 401
    assert (await post("/console/signout", cookie)).status == 403
    assert await status(ours) == 200
    assert (await post("/console/signout", ours)).status == 200

    async def is_dead():
        return await status(ours) == 401

    await eventually(is_dead)


async def test_everyone_sees_only_what_their_tenant_and_role_allow(gateway):
    alice, bot = await gateway.caller("alice").open("ios"), await gateway.caller("ci-bot").open()
    for name, sessions, pages, drainable in (
        ("alice", {alice}, ["farm"], set()),
        ("pat", {alice, bot}, ["approvals", "farm", "keys"], {"lab"}),
        ("gina", set(), ["approvals", "farm", "keys"], set()),
        ("operator", {alice, bot}, ["farm", "keys"], {"lab", "shared"}),
    ):
        answer = await api(gateway, name, "farm/overview")
        assert {each for each in (alice, bot) if each.encode() in answer.body} == sessions
        assert answer.json["me"]["pages"] == pages
        assert {device["pool"] for device in answer.json["devices"] if device["manageable"]} == drainable
    assert not re.search(b"acme|android", (await api(gateway, "gina", "farm/overview")).body)
    assert (await api(gateway, "alice", "devices/drain", name="android-1")).status == 403
    for name in ("ci-bot", "pat", "gina", "operator"):
        for operation in ("sessions/screenshot", "sessions/delete"):
            foreign, unknown = [await api(gateway, name, operation, id=each) for each in (alice, "unknown")]
            assert (foreign.json["error"]["code"], foreign.body) == ("not_session_owner", unknown.body)
    assert (await api(gateway, "alice", "sessions/screenshot", id=alice)).json["mimeType"].startswith("image/")
    assert (await api(gateway, "alice", "sessions/delete", id=alice)).status == 200


async def test_another_tenant_sees_and_deletes_a_session_with_the_guard_off():
    with simulated_phones(1) as phones:
        settings = {"auth": {"apiKeys": KEYS}, "tenants": {"acme": {"pools": ["lab"]}, "globex": {}}}
        settings["workers"] = [phones.worker(pool="lab")]
        with running_gateway(settings, command=unguarded.command("ownership")) as gateway:
            alice = await gateway.caller("alice").open()
            for operation in ("sessions/screenshot", "sessions/delete"):
                assert (await api(gateway, "gina", operation, id=alice)).status == 200


async def test_looking_does_not_keep_a_session_alive(gateway):
    async def use_settings(settings, limit):
        async def reloaded():
            return (await api(gateway, "alice", "farm/overview")).json["quotas"][0]["limit"] == limit

        gateway.write_settings(settings | {"auth": settings["auth"] | {"maxSessions": limit}})
        await eventually(reloaded, 30)

    async def has_ended():
        await api(gateway, "alice", "farm/overview")
        return (await api(gateway, "alice", "sessions/screenshot", id=session)).status != 200

    before = gateway.settings
    await use_settings(before | {"sessions": {"idleTimeout": "1s"}}, 7)
    session = await gateway.caller("alice").open()
    await eventually(has_ended, 30)
    assert "idle" in (await gateway.caller("alice").call("appium_screenshot", sessionId=session)).text
    await use_settings(before, 8)
