"""Exact density clustering: from scratch, across regions, incrementally, and as an OPTICS ordering."""
