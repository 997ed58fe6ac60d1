"""An ASGI application for Hypercorn: a role at once, and a token after the wait asked for."""

import asyncio
import json


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")

    async def event(**delta):
        data = b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()
        await send({"type": "http.response.body", "body": data, "more_body": True})

    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await event(role="assistant")
    await asyncio.sleep(json.loads(body or "{}").get("wait_ms", 0) / 1000)
    await event(content="SECRET")
    await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
