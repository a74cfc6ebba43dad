"""OPTICS: an ordering of the points from which the clusters at any smaller radius can be read."""
