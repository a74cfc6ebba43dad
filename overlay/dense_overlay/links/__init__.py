"""The real transport: one mutual-TLS connection for each pair of nodes that talk."""
