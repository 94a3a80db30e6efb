class StartupError(Exception):
    """A cause that the operator can fix. It is shown as a message, without a stack trace."""
