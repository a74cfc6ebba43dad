"""Learning how many devices are usual at each place and time, and finding surges above that."""
