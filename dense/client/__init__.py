"""Talking to a cluster over HTTP, as the commands do."""
