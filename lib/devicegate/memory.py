"""Memory settings for a long-running service."""

import ctypes
import gc
import sys

from devicegate.limits import MIB

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def settle() -> None:
    """Call it once the imports are done and the settings are read."""
    # What exists now lives for good, so the collector need not walk it again on the hot path.
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000, 20, 20)
    # glibc gives each screenshot-sized buffer back to the kernel, and faulting it in again costs more than the copy.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 16 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
        mallopt(_M_TOP_PAD, 4 * MIB)
