"""Every node's side of the sampling loop.

`devices` get `requests`, and answer. The `carrier` takes each reading to a `worker`, whose `pipeline` makes numbers of
it, and those to the leader. `pricing` tells the leader what that costs.
"""
