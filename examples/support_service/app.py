"""The routes. A worker keeps nothing of a ticket, so any worker may take any request."""

import json
import logging
import os
import secrets
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Annotated

import anyio
from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from redis.asyncio import Redis

from examples.support_service.agent import reply
from examples.support_service.policy import make_bar
from examples.support_service.tools import Tools

logging.basicConfig(level=logging.WARNING, format="%(process)d %(name)s %(message)s")

SUPERVISOR_KEY = os.environ["SUPPORT_SUPERVISOR_KEY"]

app = FastAPI(title="Support")
bar, client, redis = make_bar(), AsyncOpenAI(), Redis.from_url(os.environ["SUPPORT_REDIS"])


@app.post("/{tenant}/tickets/{ticket}/messages")
async def send_message(tenant: str, ticket: str, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    chat = bar.conversation(ticket, tenant=tenant)
    key = f"history:{tenant}/{ticket}"
    history = [*json.loads(await redis.get(key) or "[]"), {"role": "user", "content": text}]

    async def answer() -> AsyncIterator[str]:
        try:
            async for piece in reply(chat, client, Tools(redis, tenant), history):
                yield piece
        finally:
            with anyio.CancelScope(shield=True):  # also when the customer has hung up
                await redis.set(key, json.dumps(history))

    return StreamingResponse(answer(), media_type="text/plain", headers={"x-worker": str(os.getpid())})


@app.post("/{tenant}/grants", status_code=204)
def grant(
    tenant: str,
    rule: Annotated[str, Body()],
    customer: Annotated[str, Body()],
    amount: Annotated[Decimal, Body()] = Decimal(1),
    x_supervisor_key: Annotated[str, Header()] = "",
) -> None:
    if not x_supervisor_key or not secrets.compare_digest(x_supervisor_key.encode(), SUPERVISOR_KEY.encode()):
        raise HTTPException(403, "only a supervisor may grant")
    try:
        bar.conversation(tenant=tenant).grant(rule, target=customer, amount=amount)
    except ValueError as error:
        raise HTTPException(422, str(error)) from error
