"""Presence: which devices are live at a period's end, where each is, and which region holds it."""
