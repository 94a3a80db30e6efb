"""What the three services share, and the client for AuthZ."""

__version__ = "0.1.0"
