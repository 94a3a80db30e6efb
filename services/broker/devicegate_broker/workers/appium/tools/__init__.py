"""The device tools. Importing a module here declares its tools."""

from devicegate_broker.workers.appium.registry import TOOLS
from devicegate_broker.workers.appium.tools import elements, gestures, screen

__all__ = ["TOOLS", "elements", "gestures", "screen"]
