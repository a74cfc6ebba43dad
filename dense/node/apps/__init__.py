"""Running applications. `service` is the entry point on every node.

`submission` checks a graph, asks `admission` whether it fits, and has `compose` merge it into the flows. The
`leader_loop` then runs each application's `app_tasks`: its schedulers, outboxes, sources and `retention`.
"""
