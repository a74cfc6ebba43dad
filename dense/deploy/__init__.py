"""Turning a list of SSH hosts into a cluster. No record is kept here: every run asks the hosts how they stand."""
