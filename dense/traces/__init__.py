"""Reading recorded traces, as people save them."""
