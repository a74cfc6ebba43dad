"""Regions: who holds which part of the map, and how the holders work on one period together."""
