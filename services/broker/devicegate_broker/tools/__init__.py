"""The MCP tools that the Broker answers itself, and the way to those that workers run."""
