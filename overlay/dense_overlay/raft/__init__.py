"""Raft, after Ongaro's dissertation, with no socket, disk or clock: messages and `now` go in, and work comes out."""
