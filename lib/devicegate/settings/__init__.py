"""The settings file and the environment, as one checked and frozen value."""

from devicegate.settings.auth import ApiKey, Auth, Issuer, Limits
from devicegate.settings.farm import Device, Sessions, Tenant, Worker
from devicegate.settings.root import Grpc, Settings

__all__ = ["ApiKey", "Auth", "Device", "Grpc", "Issuer", "Limits", "Sessions", "Settings", "Tenant", "Worker"]
