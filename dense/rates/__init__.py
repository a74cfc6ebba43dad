"""Rate allocation: sharing CPUs and links among applications, so that readings meet their deadlines."""
