"""Which node runs and keeps each shard, as nodes come and go."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dense.node import roster
from dense.node.closing.orders import EMPTY, Shard


@dataclass(frozen=True)
class Lineup:
    homes: list[Shard]  # one for each working node, in their order
    orphans: list[Shard]  # their node is away, so a keeper runs them once more, to hand everything over
    lost: list[Shard]  # all their keepers are away: periods are partial until one returns, or all are retired

    @property
    def running(self) -> list[Shard]:
        return self.homes + self.orphans

    @property
    def shards(self) -> list[Shard]:
        return self.running + self.lost


def line_up(shards: Sequence[Shard], working: Sequence[str], members: Collection[str], number: int) -> Lineup:
    """The shards as they should be now. `number` is the flow's next commit, which keeps new names apart."""

    def run_by(shard: Shard, node: str) -> Shard:
        standby = roster.standby(node, working)
        return replace(shard, keepers=[node, standby] if standby else [node])

    homes: dict[str, Shard] = {}
    orphans, lost = [], []
    for shard in shards:
        keeper = next((node for node in shard.keepers if node in working), None)
        if keeper is None:
            lost += [shard] if any(node in members for node in shard.keepers) else []
        elif shard.node in working and shard.node not in homes:
            homes[shard.node] = run_by(shard, shard.node)
        else:
            orphans.append(run_by(shard, keeper))
    new = {node: run_by(Shard(f"{node}@{number}", node, EMPTY, []), node) for node in working if node not in homes}
    return Lineup([(homes | new)[node] for node in working], orphans, lost)
