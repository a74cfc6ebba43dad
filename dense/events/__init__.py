"""Gatherings followed across periods, and told from the routine."""
