"""Limits that every hop agrees on."""

KIB = 1024
MIB = 1024 * KIB

MAX_REQUEST_BYTES = 32 * MIB
MAX_REQUEST_DEPTH = 64
MAX_RESULT_BYTES = 64 * MIB
MAX_UNAUTHENTICATED_BYTES = 64 * KIB
MAX_CREDENTIAL_CHARS = 16 * KIB

# Half of the second in which a revocation or a release must take hold.
CACHE_SECONDS = 0.5
