"""Clustering of endless streams from a bounded, fading summary: RTDBStream, DenStream and D-Stream.

    points → `learning` → `summary` → `linking` → `labels`

`model` gives all three their methods, and `regional` runs the same steps across the regions of a map.
"""
