"""JSON lines on standard error: the log, and the audit trail."""

import asyncio
import logging
import sys
import time
from contextvars import ContextVar

import msgspec

from devicegate.common.v1.common_pb2 import Identity
from devicegate.durations import iso_time
from devicegate.metrics import count_denial

# Set around each call, so that every line it causes carries the id, in all three services.
request_id: ContextVar[str] = ContextVar("request_id", default="")

_encoder = msgspec.json.Encoder()


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": iso_time(record.created),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        if current := request_id.get():
            line["requestId"] = current
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return _encoder.encode(line).decode()


def log_as_json(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(service))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


class _AuditLine(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    time: str
    event: str
    service: str
    request_id: str
    action: str
    verdict: str
    reason: str = ""
    tenant: str = ""
    subject: str = ""
    issuer: str = ""
    key_id: str = ""
    target: str = ""


class Audit:
    """One line per decision. The lines of one turn of the event loop share a time and a write."""

    def __init__(self, service: str, enabled: bool) -> None:
        self.enabled = enabled
        self._service = service
        self._lines: list[_AuditLine] = []
        self._time = ""

    def record(self, request: str, who: Identity | None, action: str, reason: str = "", target: str = "") -> None:
        """An empty `reason` means allowed. `target` is one of our own names or ids, never a caller's text."""
        if reason:
            count_denial(reason)
        if not self.enabled:
            return
        if not self._lines:
            self._time = iso_time(time.time())
            asyncio.get_running_loop().call_soon(self._flush)
        line = _AuditLine(self._time, "audit", self._service, request, action, "deny" if reason else "allow", reason)
        if who is not None:
            line.tenant, line.subject, line.issuer, line.key_id = who.tenant, who.subject, who.issuer, who.key_id
        line.target = target
        self._lines.append(line)

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        # Under `up` the services share one pipe, and only writes of up to 4 KiB are kept whole.
        for start in range(0, len(lines), 12):
            sys.stderr.buffer.write(_encoder.encode_lines(lines[start : start + 12]))
            sys.stderr.buffer.flush()
