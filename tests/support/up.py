"""`devicegate up` as a user runs it."""

import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.gateway import DEVICEGATE, Caller, clean_environment
from tests.support.programs import free_port, wait_for


class Up:
    def __init__(self, folder, flags, env, command):
        self.port = free_port()
        self.state_dir = Path(folder) / "state"
        self.out, self.err = Path(folder) / "out", Path(folder) / "err"
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.process = subprocess.Popen(
                [*command, "up", f"--port={self.port}", f"--state-dir={self.state_dir}", *flags],
                env=clean_environment(**env),
                stdout=out,
                stderr=err,
            )

    def wait_ready(self):
        def printed():
            assert self.process.poll() is None, self.err.read_text()
            return re.search(r"^\{$.*?^\}$", self.out.read_text(), re.DOTALL | re.MULTILINE)

        self.server = json.loads(wait_for(printed, 90)[0])["mcpServers"]["devicegate"]
        printed_ports = re.findall(r":(\d+)/metrics \((\w+)\)", self.out.read_text())
        self.metrics_ports = {service: int(port) for port, service in printed_ports}
        self.url = self.server["url"]
        self.base = f"http://127.0.0.1:{self.port}"

    def key(self, key_id):
        """One of the keys that the sandbox printed."""
        return re.search(rf"ak_{key_id}_[\w-]+", self.out.read_text())[0]

    def caller(self, key_id):
        return Caller(self.url, self.key(key_id))

    def children(self):
        """Process ids by command line."""
        table = subprocess.run(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
        rows = [line.split(None, 2) for line in table.splitlines()]
        return {row[2]: int(row[0]) for row in rows if int(row[1]) == self.process.pid}


@contextmanager
def running_up(folder, *flags, env=None, command=DEVICEGATE):
    up = Up(folder, flags, env or {}, command)
    try:
        up.wait_ready()
        yield up
    finally:
        up.process.terminate()
        up.process.wait(60)
    assert "Traceback" not in up.err.read_text(), up.err.read_text()
