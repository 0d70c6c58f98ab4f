"""Many streamed conversations at once through the proxy, on loopback."""
