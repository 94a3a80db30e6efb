"""A real Appium server with its fake driver."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import free_port, require, wait_for

APP = Path(__file__).with_name("fake-app.xml")


@dataclass(frozen=True)
class AppiumServer:
    url: str
    # An app with the elements `heading`, `note` and `save`, found by id.
    app: str
    capabilities: dict
    process: subprocess.Popen


@contextmanager
def appium_server(*extra_args):
    """Appium finds its drivers through APPIUM_HOME."""
    port = free_port()
    command = [require("appium"), "--address", "127.0.0.1", "--port", str(port), "--log-level", "warn", *extra_args]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def listening():
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"appium exited: {log.read().decode(errors='replace')}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(listening, 90)
            capabilities = {"platformName": "Fake", "appium:automationName": "Fake", "appium:app": str(APP)}
            yield AppiumServer(f"http://127.0.0.1:{port}", str(APP), capabilities, process)
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
