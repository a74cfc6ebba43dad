"""Which nodes should vote: a pure policy, applied one change at a time."""

from collections.abc import Collection, Sequence

from dense_overlay.members import Member
from dense_overlay.raft.log import Configuration


def wanted_configuration(
    current: Configuration, leader: str, eligible: Sequence[str], absent: Collection[str]
) -> Configuration:
    """Choose five voters if five nodes are eligible, else three, else one; but never fewer than now, unless retired.

    `eligible` nodes, best first, are working, or are voters that may soon be back. `absent` ones are the other members.
    An absent voter keeps its vote while nobody can take it, so any majority of the voters can start the cluster again.
    Two voters would stop when either did, so the second of two nodes is a learner, and stays one while it is away.
    """
    ranked = sorted(
        eligible, key=lambda node: (node != leader, node not in current.voters, node not in current.learners)
    )
    candidates = [*ranked, *(voter for voter in current.voters if voter in absent)]
    seats = voter_count(min(max(len(ranked), len(current.voters)), len(candidates)))
    if seats > 1:
        return Configuration(tuple(candidates[:seats]))
    candidates += [learner for learner in current.learners if learner in absent]
    return Configuration(tuple(candidates[:1]), tuple(candidates[1:2])) if ranked else current


def is_rescue_due(voters: Collection[str], members: Collection[Member]) -> bool:
    """Whether the voters that stay are no majority, and the working nodes could be one if they were given seats."""
    staying = sum(member.id in voters for member in members if member.alive and not member.stopping)
    return 2 * staying <= len(voters) and 2 * sum(member.working for member in members) > voter_count(len(voters))


def voter_count(nodes: int) -> int:
    """How many of so many nodes should vote."""
    return 5 if nodes >= 5 else 3 if nodes >= 3 else 1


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
