"""A worker that is an appium-mcp process, written for one user and shared here by many."""

from devicegate_broker.workers.appium_mcp.worker import AppiumMcpWorker

__all__ = ["AppiumMcpWorker"]
