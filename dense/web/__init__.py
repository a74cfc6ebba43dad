"""A node's HTTP and WebSocket API, and its pages."""
