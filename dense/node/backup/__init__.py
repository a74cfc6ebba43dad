"""A running cluster saved in one file, and a new cluster founded from that file or from a surviving folder."""
