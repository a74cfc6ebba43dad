"""The routes, by subject. The server finds every module here, and serves the routes that it defines."""
