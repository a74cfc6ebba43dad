"""Running applications on nodes. Nothing here opens a socket, so a seeded simulation can run a whole cluster."""
