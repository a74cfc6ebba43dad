"""A peer-to-peer overlay: links, discovery, membership, a replicated log, routing and monitoring."""
