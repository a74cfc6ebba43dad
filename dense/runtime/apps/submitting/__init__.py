"""Starting, updating and stopping applications: `submission` checks a graph, `admission` its cost, and `compose` fits
it into the flows.
"""
