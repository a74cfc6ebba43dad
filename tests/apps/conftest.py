from tests.node.cluster import small_crowds_spread  # noqa: F401
