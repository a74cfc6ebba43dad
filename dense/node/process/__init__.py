"""The process that a node runs in: its files, ports and signals."""
