"""A stand-in for the Mobilerun assistant. It follows the published SDKs and guides, not the live service."""
