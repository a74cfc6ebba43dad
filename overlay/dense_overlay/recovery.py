"""Founding a cluster again from the disk of one of its members."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from random import Random

import msgpack

from dense_overlay.database import Disk
from dense_overlay.errors import SetupError
from dense_overlay.members import MEMBERS, RETIRED, Member
from dense_overlay.store import OverlayStore, new_id
from dense_overlay.table import Change, Table


@dataclass(frozen=True)
class Survivor:
    """What a disk knew of its old cluster."""

    others: list[Member]
    held_all: bool
    """Whether it had the whole table, or only the keys that start with "c/"."""


def found_again(disk: Disk, random: Random, revise: Callable[[Table, str], Iterable[Change]]) -> Survivor:
    """Make a stopped node the only member of a new cluster, with the table that it has, in one transaction.

    `revise` gets the table and the node's new id, and returns the application's changes. With a new id, the node never
    receives what the old members send. They are retired, and `Dismissal` tells them so.
    """
    node_id, others = new_id(random), list[Member]()
    with closing(OverlayStore(disk, random)) as store:
        if store.cluster is None:
            raise SetupError(f"The node in {disk} never joined a cluster, so there is nothing to recover.")

        def changes(table: Table) -> list[Change]:
            members = [Member.decode(value) for _, value in table.scan(MEMBERS)]
            others.extend(member for member in members if member.id != store.id)
            retired = [(RETIRED + member.id, msgpack.packb((store.cluster, member.address))) for member in others]
            return [*((member.key, None) for member in members), *retired, *revise(table, node_id)]

        held_all = store.load()[0].has_log
        store.found_again(node_id, random, changes)
    return Survivor(others, held_all)
