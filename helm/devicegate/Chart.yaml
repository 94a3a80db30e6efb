apiVersion: v2
name: devicegate
description: The MCP gateway for a multi-tenant device farm
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
