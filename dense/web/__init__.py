"""A node's HTTP and WebSocket face, and the client for it."""
