"""The device tools. Importing a module here declares its tools."""

from devicegate_broker.workers.appium.registry import TOOLS
from devicegate_broker.workers.appium.tools import (
    apps,
    device,
    elements,
    gestures,
    locators,
    pointer,
    recording,
    screen,
    system_ui,
)

__all__ = ["TOOLS", "apps", "device", "elements", "gestures", "locators", "pointer", "recording", "screen", "system_ui"]
