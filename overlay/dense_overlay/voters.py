"""Which nodes should vote: a pure policy, applied one change at a time."""

from collections.abc import Collection, Sequence

from dense_overlay.raft.log import Configuration


def wanted_configuration(
    current: Configuration, leader: str, eligible: Sequence[str], absent: Collection[str]
) -> Configuration:
    """Choose five voters if five nodes are eligible, else three, else one.

    `eligible` nodes, best first, are staying and alive, or only just dead; `absent` ones are leaving, or long dead.
    Two voters would stop when either did, so the second of two nodes is a learner. An absent voter keeps its vote
    while nobody can take it, so that three nodes are whole again as soon as it returns, and outlive the loss of
    either other one meanwhile.
    """
    ranked = sorted(
        eligible, key=lambda node: (node != leader, node not in current.voters, node not in current.learners)
    )
    if len(ranked) >= 3:
        return Configuration(tuple(ranked[: 5 if len(ranked) >= 5 else 3]))
    kept = [*ranked, *(voter for voter in current.voters if voter in absent)]
    if len(ranked) == 2 and len(kept) >= 3:
        return Configuration(tuple(kept[:3]))
    return Configuration(tuple(ranked[:1]), tuple(ranked[1:])) if ranked else current


def next_configuration(current: Configuration, wanted: Configuration, caught_up: Collection[str]) -> Configuration:
    """Return the next step toward `wanted`, after which the `caught_up` nodes are still a majority.

    Newcomers start as learners. They are promoted when all have caught up, and before anyone is removed, to keep the
    time with an even number of voters short.
    """
    newcomers = [node for node in wanted.voters if node not in current.voters]
    surplus = sorted((node for node in current.voters if node not in wanted.voters), key=lambda node: node in caught_up)
    learners = tuple(node for node in wanted.replicas if node not in current.voters)
    if set(learners) != set(current.learners):
        return Configuration(current.voters, learners)
    if not all(node in caught_up for node in newcomers):
        return current
    if newcomers:
        step = Configuration((*current.voters, newcomers[0]), tuple(node for node in learners if node != newcomers[0]))
    elif surplus:
        demoted = (surplus[0],) if surplus[0] in wanted.learners else ()
        step = Configuration(tuple(node for node in current.voters if node != surplus[0]), learners + demoted)
    else:
        return current
    return step if 2 * sum(node in caught_up for node in step.voters) > len(step.voters) else current
