from devicegate_cli.appium_mcp import launch


def test_the_command_is_split_as_a_shell_would_and_gets_our_port():
    argv, _ = launch("node '/my tools/index.js' --httpStream --port=8080", 9001)
    assert argv == ["node", "/my tools/index.js", "--httpStream", "--port=9001"]


def test_an_installed_program_is_preferred_to_npx(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert launch(None, 1)[0][:3] == ["npx", "-y", "appium-mcp@1.92.5"]
    (tmp_path / "appium-mcp").touch(0o755)
    assert launch("", 1)[0] == ["appium-mcp", "--httpStream", "--port=1"]


def test_it_stays_on_loopback_keeps_its_sessions_and_gets_no_secret(monkeypatch):
    for name in ("APPIUM_MCP_AUTH_API_KEYS", "DEVICEGATE_KEY", "MOBILERUN_API_KEY"):
        monkeypatch.setenv(name, "a-secret")
    monkeypatch.setenv("FASTMCP_HOST", "0.0.0.0")
    monkeypatch.setenv("ANDROID_HOME", "/sdk")
    _, environment = launch(None, 1)
    assert "a-secret" not in environment.values()
    kept = {"FASTMCP_HOST": "127.0.0.1", "APPIUM_MCP_ON_CLIENT_DISCONNECT": "skip", "ANDROID_HOME": "/sdk"}
    assert kept.items() <= environment.items()
