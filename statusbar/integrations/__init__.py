"""SDK clients, MCP, frameworks and the proxy. They lead to the ledger and have no rules of their own."""
