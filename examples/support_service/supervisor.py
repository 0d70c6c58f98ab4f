"""The supervisors' routes. They are plain functions, which FastAPI runs in a thread."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Header, HTTPException

from examples.support_service.policy import bar

KEY = os.environ["SUPPORT_SUPERVISOR_KEY"]


def check_key(x_supervisor_key: Annotated[str, Header()] = "") -> None:
    if not x_supervisor_key or not secrets.compare_digest(x_supervisor_key.encode(), KEY.encode()):
        raise HTTPException(403, "only a supervisor may do this")


@contextmanager
def explained() -> Iterator[None]:
    """The bar says why it cannot do a thing, such as approve a call that has run."""
    try:
        yield
    except ValueError as error:
        raise HTTPException(409, str(error)) from error


router = APIRouter(dependencies=[Depends(check_key)])


@router.get("/approvals")
def approvals() -> list[dict[str, Any]]:
    return [request._asdict() for request in bar.approvals()]


@router.post("/approvals/{id}/approve", status_code=204)
def approve(id: str, by: Annotated[str, Body(embed=True)]) -> None:
    with explained():
        bar.approve(id, by=by)


@router.post("/approvals/{id}/reject", status_code=204)
def reject(id: str, by: Annotated[str, Body()], reason: Annotated[str, Body()]) -> None:
    with explained():
        bar.reject(id, reason, by=by)


@router.post("/{tenant}/orders/{order}/settle", status_code=204)
def settle(tenant: str, order: str, by: Annotated[str, Body()], paid: Annotated[bool, Body()]) -> None:
    with explained():
        bar.conversation(tenant=tenant).settle("once", order, done=paid, by=by)


@router.post("/{tenant}/grants", status_code=204)
def grant(tenant: str, usd: Annotated[Decimal, Body(embed=True)]) -> None:
    with explained():
        bar.conversation(tenant=tenant).grant("daily", amount=usd)
