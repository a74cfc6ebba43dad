"""Reading traces as people save them, and writing results."""
