"""The `appium` kind of worker: appium-mcp's tools, spoken as WebDriver to an Appium server or a Selenium Grid."""

from devicegate_broker.workers.appium.worker import AppiumWorker

__all__ = ["AppiumWorker"]
