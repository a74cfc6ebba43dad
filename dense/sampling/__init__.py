"""Choosing whom to ask, and turning their readings into estimates."""
