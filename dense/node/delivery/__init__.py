"""Delivery to sinks: `notices` makes notices from published results, and the `outbox` sends them in order."""
