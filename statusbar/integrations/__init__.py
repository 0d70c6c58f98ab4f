"""SDK clients, MCP, and frameworks. They lead to a conversation and have no rules of their own."""
