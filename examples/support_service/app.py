"""The customers' route. A worker keeps nothing of a ticket, so any worker may take any request."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI

from examples.support_service import database, supervisor
from examples.support_service.agent import reply
from examples.support_service.policy import bar
from examples.support_service.tools import Tools

logging.basicConfig(level=logging.WARNING, format="%(process)d %(name)s %(message)s")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with database.pool:
        await database.execute(database.TABLES)
        yield


app, client = FastAPI(title="Support", lifespan=lifespan), AsyncOpenAI()
app.include_router(supervisor.router)


@app.post("/{tenant}/tickets/{ticket}/messages")
async def send_message(tenant: str, ticket: str, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    chat = bar.conversation(ticket, tenant=tenant)
    history = [*await database.load_history(tenant, ticket), {"role": "user", "content": text}]

    async def answer() -> AsyncIterator[str]:
        try:
            async for piece in reply(chat, client, Tools(tenant), history):
                yield piece
        finally:
            with anyio.CancelScope(shield=True):  # also when the customer has hung up
                await database.save_history(tenant, ticket, history)

    return StreamingResponse(answer(), media_type="text/plain", headers={"x-worker": str(os.getpid())})
