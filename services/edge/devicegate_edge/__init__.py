"""The edge: MCP and HTTP in, one AuthZ decision and one Broker call out."""
