"""Running components. The `directory` finds a node that has one, which serves `jobs` through its `runners`.

A runner holds an `instance` of the component: in the node's process, or in a `child` if it is a third party's.
"""
