"""What the agent can do. A real service would call its payment and messaging providers; these write to a list."""

import json

from pydantic import BaseModel, Field
from redis.asyncio import Redis


class Refund(BaseModel):
    """Refund a customer, in US dollars."""

    customer: str
    usd: float = Field(gt=0, multiple_of=0.01)


class Message(BaseModel):
    """Send a customer a message."""

    customer: str
    text: str


ARGUMENTS = {"refund": Refund, "send_email": Message, "send_sms": Message}
SCHEMAS = [
    {"type": "function", "function": {"name": name, "parameters": model.model_json_schema()}}
    for name, model in ARGUMENTS.items()
]


class Tools:
    def __init__(self, redis: Redis, tenant: str) -> None:
        self._redis, self._outbox = redis, f"outbox:{tenant}"

    async def refund(self, customer: str, usd: float) -> str:
        return await self._post("refund", customer, f"{usd:.2f}")

    async def send_email(self, customer: str, text: str) -> str:
        return await self._post("email", customer, text)

    async def send_sms(self, customer: str, text: str) -> str:
        return await self._post("sms", customer, text)

    async def _post(self, kind: str, customer: str, content: str) -> str:
        await self._redis.rpush(self._outbox, json.dumps([kind, customer, content]))
        return f"The {kind} was sent."
