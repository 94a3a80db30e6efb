"""Fuzz targets. Each module has `SEEDS`, and an async `run(data)` that raises when a parser breaks its promise."""

TARGETS = ("mcp_requests", "credentials", "worker_replies", "policy_and_history")
