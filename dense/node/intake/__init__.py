"""Taking fixes in, and storing them twice until their period closes."""
