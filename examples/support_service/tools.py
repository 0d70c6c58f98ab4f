"""What the agent can do. A real service would call its payment and phone providers; these add a row to a table."""

from pydantic import BaseModel, Field

from examples.support_service.database import execute

POSTCODES = {"ann": "94103", "bob": "10001"}  # the customers of every shop; Ann's orders are ann-1, ann-2 and so on


class Verify(BaseModel):
    """Check who a customer is, by their postcode."""

    customer: str
    postcode: str


class Refund(BaseModel):
    """Refund one of a customer's orders, in US dollars."""

    customer: str
    order: str
    usd: float = Field(gt=0, multiple_of=0.01)


class Dial(BaseModel):
    """Phone a customer."""

    customer: str


ARGUMENTS = {"verify": Verify, "refund": Refund, "dial": Dial}
SCHEMAS = [
    {"type": "function", "function": {"name": name, "parameters": model.model_json_schema()}}
    for name, model in ARGUMENTS.items()
]


class Tools:
    """None of them knows of the rules, and no table has a constraint that would stop a second payment."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant

    async def verify(self, customer: str, postcode: str) -> dict[str, bool]:
        return {"verified": POSTCODES.get(customer) == postcode}

    async def refund(self, customer: str, order: str, usd: float) -> dict[str, str]:
        if not order.startswith(f"{customer}-"):
            return {"error": "this customer has no such order"}  # an error field says that nothing was paid
        await execute("INSERT INTO payments VALUES (%s, %s, %s, %s)", self._tenant, customer, order, f"{usd:.2f}")
        return {"refunded": f"${usd:.2f}"}

    async def dial(self, customer: str) -> dict[str, str]:
        await execute("INSERT INTO dials VALUES (%s, %s)", self._tenant, customer)
        return {"dialled": customer}
