"""A node: it takes fixes in, closes periods with the other nodes, and runs applications.

Each layer imports only those below it. Nothing but `process` opens a socket, so a seeded simulation can run a cluster.

    process                     the settings, key file and listening socket of a real node
    apps                        submitting applications, and the leader's tasks for each
    backup, readings, delivery  saving the cluster; the sampling loop; notices to sinks
    hosting                     finding a node that has a component, and running it there
    closing                     closing periods; `flow_service` starts it on each node
    intake                      storing fixes until their period closes
"""
