"""An MCP server that counts the dials that reach it."""

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, InputRequiredResult, TextContent

server = MCPServer("phone", log_level="CRITICAL")
dialled = []


@server.tool()
def dial(merchant: str) -> dict[str, str]:
    dialled.append(merchant)
    return {"line": "ringing"}


@server.tool()
def dials() -> int:
    return len(dialled)


@server.tool()
def fax(merchant: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="Out of paper")], is_error=True)


@server.tool()
def hold(context: Context) -> str | InputRequiredResult:
    """Takes two rounds."""
    return "through" if context.request_state else InputRequiredResult(request_state="waited")


if __name__ == "__main__":
    server.run()
