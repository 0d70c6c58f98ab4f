"""The service's own tables. The bar keeps its tables in the same database."""

import os
from typing import Any

from psycopg.types.json import Json
from psycopg_pool import AsyncConnectionPool

TABLES = """
SELECT pg_advisory_xact_lock(1);  -- all workers start at once
CREATE TABLE IF NOT EXISTS tickets (tenant text, id text, history json, PRIMARY KEY (tenant, id));
CREATE TABLE IF NOT EXISTS payments (tenant text, customer text, order_id text, usd numeric(10, 2));
CREATE TABLE IF NOT EXISTS dials (tenant text, customer text);
"""

pool = AsyncConnectionPool(os.environ["SUPPORT_DATABASE"], min_size=1, max_size=5, open=False)


async def execute(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    async with pool.connection() as connection:
        cursor = await connection.execute(statement, values or None)
        return await cursor.fetchall() if cursor.description else []


async def load_history(tenant: str, ticket: str) -> list[Any]:
    rows = await execute("SELECT history FROM tickets WHERE tenant = %s AND id = %s", tenant, ticket)
    return rows[0][0] if rows else []


async def save_history(tenant: str, ticket: str, history: list[Any]) -> None:
    replace = "ON CONFLICT (tenant, id) DO UPDATE SET history = excluded.history"
    await execute(f"INSERT INTO tickets VALUES (%s, %s, %s) {replace}", tenant, ticket, Json(history))
