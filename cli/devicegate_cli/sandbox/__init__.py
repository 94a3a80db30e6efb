"""Simulated upstreams, for trying the gateway without a farm."""
