"""The variables of our own."""

import os

from devicegate.errors import StartupError

# The secrets with which the edge and the Broker prove themselves to the other services.
EDGE_TOKEN = "DEVICEGATE_EDGE_TOKEN"
BROKER_TOKEN = "DEVICEGATE_BROKER_TOKEN"
STORE_PASSWORD = "DEVICEGATE_STORE_PASSWORD"
# How `devicegate up` adds to the settings: JSON whose lists are appended, unless the name ends in `!`.
ADDITIONS = "DEVICEGATE_ADDITIONS"
# Set by `devicegate up`, whose end closes each service's standard input.
SUPERVISED = "DEVICEGATE_SUPERVISED"


def unquoted(value: str) -> str:
    """Env files hand on their quotes, line ends and byte order mark."""
    text = value.strip().lstrip("\ufeff")
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def service_token(variable: str) -> str:
    token = unquoted(os.environ.get(variable, ""))
    if len(token) < 16 or not token.isascii() or not token.isprintable():
        raise StartupError(f"{variable} must hold a secret of at least 16 ASCII characters, the same for every service")
    return token


def secret_from(variable: str, setting: str) -> str:
    """A secret that goes into a header."""
    secret = unquoted(os.environ.get(variable, ""))
    if not secret or not secret.isascii() or not secret.isprintable():
        raise StartupError(f"{setting} names the variable {variable}, which is not set or is not one line of ASCII")
    return secret
