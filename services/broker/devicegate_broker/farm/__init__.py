"""Devices and the sessions that hold them."""
