"""Following gatherings from one period to the next."""
