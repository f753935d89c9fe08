"""Many clients, each with one request under way, at as little cost as can be.

`serving.py` runs this file as a program, so it imports only the standard library. Standard input
has the job as JSON, and standard output gets the seconds taken and the count of each status.
"""

import asyncio
import itertools
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def distinct_states(messages: Sequence[str], first: int = 0) -> Iterator[str]:
    """Number the messages without end, so that a prefix cache never holds the next."""
    return (f"{n} {text}" for n, text in enumerate(itertools.cycle(messages), first))


async def _flood(job: dict[str, Any]) -> dict[str, Any]:
    address, states = urlsplit(job["url"]), distinct_states(job["messages"], job["first"])
    head = f"POST /v1/systemone HTTP/1.1\r\nHost: {address.netloc}\r\n"
    head += f"Authorization: Bearer {job['key']}\r\nContent-Type: application/json\r\n"
    rest = json.dumps(job["body"]).removeprefix("{")
    statuses: Counter[int] = Counter()
    start = time.monotonic()

    async def client() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port or 80)
        for state in states:
            body = f'{{"state": {json.dumps(state)}, {rest}'
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.findall(reply)[0]))
            statuses[int(reply.split()[1])] += 1
            if time.monotonic() > start + job["seconds"]:
                break
        writer.close()

    await asyncio.gather(*(client() for _ in range(job["clients"])))
    return {"seconds": time.monotonic() - start, "statuses": statuses}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_flood(json.load(sys.stdin)))))
