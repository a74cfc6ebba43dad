"""The routes, by subject. The server finds every module here, and serves its `routes`."""
