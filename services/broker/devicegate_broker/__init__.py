"""The Broker: devices, sessions and conversations, and who owns them."""
