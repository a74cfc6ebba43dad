"""Whether every application's minimum fits on the nodes that have its components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    """The CPU that one sampler's minimum takes."""

    cores: float
    nodes: frozenset[str]  # where it can run


@dataclass(frozen=True)
class Shortage:
    """The nodes that are too small for a need."""

    nodes: list[str]
    free_cores: float  # on those nodes, after the minimums of the applications that are running


def shortage(newcomer: Need, running: Sequence[Need], cores: Mapping[str, float]) -> Shortage | None:
    """Find the nodes that are too small for the newcomer, however work is moved among them and the rest."""
    spare, placed = dict(cores), [dict.fromkeys(sorted(need.nodes), 0.0) for need in (*running, newcomer)]
    for index, need in enumerate((*running, newcomer)):
        left = need.cores
        while left > 1e-9:
            path, reached = _way_to_room(index, placed, spare)
            if not path:
                break
            amount = min(left, spare[path[-1][2]], *(placed[who][source] for who, source, _ in path[1:]))
            for step, (who, source, target) in enumerate(path):
                placed[who][target] += amount
                if step:
                    placed[who][source] -= amount
            spare[path[-1][2]] -= amount
            left -= amount
    return Shortage(sorted(reached), newcomer.cores - left) if left > 1e-9 else None


Move = tuple[int, str, str]  # an application, the node that it frees, and the node that it moves to


def _way_to_room(first: int, placed: list[dict[str, float]], spare: Mapping[str, float]) -> tuple[list[Move], set[str]]:
    """The shortest chain of moves that ends on a node with room (an augmenting path), and the nodes searched."""
    paths = {node: [(first, "", node)] for node in placed[first]}
    queue = list(paths)
    for node in queue:
        if spare[node] > 1e-9:
            return paths[node], set(paths)
        for who, loads in enumerate(placed):
            for target in loads:
                if loads.get(node, 0.0) > 1e-9 and target not in paths:
                    paths[target] = [*paths[node], (who, node, target)]
                    queue.append(target)
    return [], set(paths)
