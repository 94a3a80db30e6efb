"""Files in the state folder."""

import os
from pathlib import Path
from typing import IO

from devicegate.errors import StartupError


def open_private(path: Path) -> IO[bytes]:
    """Empty, for writing, and readable by this user alone."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}") from None
