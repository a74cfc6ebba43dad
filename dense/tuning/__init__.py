"""Choosing `eps`, `min_points`, `period` and `ttl` from a trace."""
