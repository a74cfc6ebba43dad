"""Applications as graphs of components."""
