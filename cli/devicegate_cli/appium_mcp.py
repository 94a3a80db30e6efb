"""How `devicegate up --appium-mcp` starts appium-mcp."""

import os
import shlex
import shutil

_PINNED_RELEASE = ["npx", "-y", "appium-mcp@1.92.5"]
# These hold the gateway's credentials, and appium-mcp's embedded drivers run with relaxed security.
_WITHHELD_PREFIXES = ("APPIUM_MCP_AUTH_", "DEVICEGATE_", "MOBILERUN_")


def launch(command: str | None, port: int) -> tuple[list[str], dict[str, str]]:
    """The argv and environment that serve MCP at `http://127.0.0.1:<port>/sse`. Bad quoting is a ValueError."""
    program = shlex.split(command or "") or (["appium-mcp"] if shutil.which("appium-mcp") else _PINNED_RELEASE)
    # appium-mcp takes the first --port that it sees.
    program = [word for word in program if word != "--httpStream" and not word.startswith("--port=")]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD_PREFIXES)}
    # It has no flag for the address and checks no caller. Its default, `localhost`, may be ::1 alone.
    environment["FASTMCP_HOST"] = "127.0.0.1"
    environment["APPIUM_MCP_ON_CLIENT_DISCONNECT"] = "skip"
    return [*program, "--httpStream", f"--port={port}"], environment
