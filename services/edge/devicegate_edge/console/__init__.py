"""The web console: static pages, and signing in to them. All else it does through the management API."""
