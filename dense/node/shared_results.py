"""Storing an output once, however many applications' results hold it.

q/FLOW/END/DIGEST       the output
q/FLOW/END/DIGEST/USER  one result's claim on it. The output is deleted with its last claim
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import msgpack

from dense.core import codec
from dense.node.flow import Flow, Result, result_key
from dense_overlay.peer import Peer
from dense_overlay.table import Table

SHARED = "q/"
_SMALL_BYTES = 2048  # a smaller output is cheaper to repeat


def result_rows(flow: Flow, common: Result, published: Mapping[str, Any], *, share: bool) -> dict[str, bytes]:
    """Return the rows that publish a period for each of a flow's applications. `published` is by step."""
    packed = {step: codec.pack(output) for step, output in published.items()} if share and len(flow.users) > 1 else {}
    prefix = f"{SHARED}{flow.id}/{common.end_us + 2**63:016x}/"
    keys = {
        step: prefix + blake2b(value, digest_size=16).hexdigest()
        for step, value in packed.items()
        if len(value) > _SMALL_BYTES
    }
    uses = Counter(key for steps in flow.users.values() for key in {keys.get(step) for step in steps.values()})
    keys = {step: key for step, key in keys.items() if uses[key] > 1}
    rows = {key: packed[step] for step, key in keys.items()}
    for app, steps in flow.users.items():
        own = {name: published[step] for name, step in steps.items() if step in published and step not in keys}
        claims = {name: f"{keys[step]}/{app}" for name, step in steps.items() if step in keys}
        size = sum(len(packed[steps[name]]) for name in claims)
        result = replace(common, outputs=own, claims=claims or None, claimed_bytes=size or None)
        rows |= dict.fromkeys(claims.values(), b"") | {result_key(app, common.end_us): codec.pack(result)}
    return rows


def unpack_only(packed: bytes, names: Collection[str]) -> Result:
    """Unpack a result with only some components' outputs, which is several times quicker."""
    fields = msgpack.unpackb(packed, strict_map_key=False)
    fields["outputs"] = {name: output for name, output in fields["outputs"].items() if name in names}
    result: Result = codec.unpack(msgpack.packb(fields))
    return result


def with_outputs(table: Table, result: Result, names: Collection[str]) -> Result:
    """Fill in the shared outputs of some components, on a node that holds the whole table."""
    stored = {name: table.get(output_key(claim)) for name, claim in (result.claims or {}).items() if name in names}
    shared = {name: codec.unpack(value) for name, value in stored.items() if value}
    return replace(result, outputs=result.outputs | shared)


async def whole(peer: Peer, result: Result) -> Result | None:
    """Fill in all of a result's shared outputs, on any node. Returns None if it has just been deleted."""
    outputs = dict(result.outputs)
    for name, claim in (result.claims or {}).items():
        if not (rows := await peer.read(output_key(claim), limit=1)) or not rows[0][1]:
            return None
        outputs[name] = codec.unpack(rows[0][1])
    return replace(result, outputs=outputs)


def unclaimed(table: Table, claims: Iterable[str]) -> list[str]:
    """Return the keys of the outputs that nobody needs once these claims are given up."""
    outputs = {claim: output_key(claim) for claim in claims}
    alone = (key for own, key in outputs.items() if all(claim == own for claim, _ in table.scan(f"{key}/", limit=2)))
    return [key for key in alone if table.get(key) is not None]


def output_key(claim: str) -> str:
    return claim.rpartition("/")[0]
