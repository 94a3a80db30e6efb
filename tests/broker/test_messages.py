import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate import settings
from devicegate_broker.workers.messages import MAX_MESSAGE_CHARS, public_message

WORKER = settings.Worker(
    name="mac",
    kind="appium-mcp",
    url="https://robot:s3cr%2Ft@mac.example.net/sse?key=k3y-value",
    appiumUrl="http://appium:4723",
    authorizationEnv="MAC_LOGIN",
)


@pytest.mark.parametrize(
    ("upstream", "public"),
    [
        ("Boom\n    at run (/opt/appium/x.js:1:2)\n    at main", "Boom"),
        ("Boom\nBuild info: version: '4.27'\nSystem info: host: 'grid-1'", "Boom"),
        ('{"message":"Boom","stacktrace":"Error at x"}', '{"message":"Boom","'),
        ("No reply from https://robot:s3cr%2Ft@mac.example.net/sse.", "No reply from <address>."),
        ("ENOTFOUND mac.example.net", "ENOTFOUND <address>"),
        ("Login robot with s3cr/t or k3y-value, t0ken", "Login <hidden> with <hidden> or <hidden>, <hidden>"),
        ("404 for 'https://u:p@ci.example.com/a.apk?Signature=x&y=1'", "404 for 'https://ci.example.com/a.apk'"),
        ("ECONNREFUSED 10.1.2.3:8200, [fd00::1]:8100, node-7:5555", "ECONNREFUSED <address>, <address>, <address>"),
        ("Proxying to http://wda.internal/session/1 failed", "Proxying to <address> failed"),
        ("Command '/Users/ci/Android SDK/adb -P 5037' failed", "Command '<path>' failed"),
        (r"Missing C:\Users\ci\a.apk and /builds/acme/a.apk", "Missing <path> and <path>"),
        ("No such file '/workspace/acme/app.xml'", "No such file '<path>'"),
        ("\x1b[31mRed\x1b[0m", "Red"),
        ("", "The worker gave no reason."),
    ],
)
def test_the_farms_insides_are_removed(upstream, public, monkeypatch):
    monkeypatch.setenv("MAC_LOGIN", "Bearer t0ken")
    assert public_message(upstream, WORKER) == public


@pytest.mark.parametrize(
    "text",
    [
        "'appium:noReset' must be a boolean",
        "No match for //android.widget.Button[@resource-id='com.example:id/save']/parent::*",
        "No match for /hierarchy/android.widget.FrameLayout/android.widget.Button",
        "Cannot read /sdcard/Download/a.apk at 12:30:45 on iOS 17.5.1",
        "Nothing opens notes://new/1",
    ],
)
def test_what_helps_the_caller_stays(text):
    assert public_message(text, WORKER) == text


@given(st.text(max_size=50), st.integers(0, 4100), st.text(max_size=50))
def test_a_login_never_survives_wherever_it_stands(before, gap, after):
    message = public_message(f"{before}{' ' * gap} {WORKER.url} {after}", WORKER)
    assert 0 < len(message) <= MAX_MESSAGE_CHARS
    assert not any(secret in message for secret in ("s3cr", "robot", "k3y", "mac.example"))


@pytest.mark.parametrize("unit", ["a", "a.", "/", " /a", "'/tmp/", "=/", "http://", "\n ", "1.", "[:"])
def test_a_huge_message_takes_little_time(unit):
    text = (unit * 3900)[:3900] + " " + unit * 1_000_000
    started = time.process_time()
    assert len(public_message(text, WORKER)) <= MAX_MESSAGE_CHARS
    assert time.process_time() - started < 0.5
