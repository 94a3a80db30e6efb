"""The settings file and the environment, as one checked and frozen value."""

from devicegate.settings.auth import ApiKey, Auth, Issuer, Limits
from devicegate.settings.farm import Device, Sessions, Tenant, Worker

__all__ = ["ApiKey", "Auth", "Device", "Issuer", "Limits", "Sessions", "Tenant", "Worker"]
