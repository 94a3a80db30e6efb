"""Reading another server's reply without trusting its size."""

import aiohttp

from devicegate.limits import MIB
from devicegate.refusal import Refusal


async def read_capped(response: aiohttp.ClientResponse, limit: int) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise Refusal("too_large", f"The result is over {limit // MIB} MiB. Ask for less.")
    return b"".join(chunks)
