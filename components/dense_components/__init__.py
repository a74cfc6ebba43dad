"""The built-in components: thin adapters over the pure packages of `dense`."""
