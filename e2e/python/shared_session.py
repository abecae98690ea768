"""An agent on the official Python SDK, whose users all share one MCP session.

Usage: shared_session.py URL KEY BAGGAGE...

The session is opened while the first user's baggage is current. Then every user
calls at once: first with the baggage in _meta, as ADK and Strands send it, and
then in the header alone, as the OpenAI Agents SDK does. It prints the results.
"""

import asyncio
import contextvars
import json
import sys

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

url, key, *baggages = sys.argv[1:]
current = contextvars.ContextVar("baggage")


async def propagate(request):
    # As OpenTelemetry's instrumentation of httpx does, from the context of the task that sends.
    request.headers["baggage"] = current.get()


async def call(session, baggage, in_meta):
    current.set(baggage)
    result = await session.call_tool("clock", {}, meta={"baggage": baggage} if in_meta else None)
    return {"error": result.isError, "text": result.content[0].text}


async def main():
    current.set(baggages[0])
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, event_hooks={"request": [propagate]}, timeout=60, trust_env=False)
    async with http, streamable_http_client(url, http_client=http) as (read, write, _), ClientSession(read, write) as session:
        await session.initialize()
        await session.list_tools()
        results = {}
        for name, in_meta in ("meta", True), ("header", False), ("again", True):
            results[name] = await asyncio.gather(*(call(session, baggage, in_meta) for baggage in baggages))
    print(json.dumps(results))


asyncio.run(main())
