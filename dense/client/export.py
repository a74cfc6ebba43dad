"""An application's published periods, as the files that a replay writes."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from dense import codec
from dense.arrays import Ints
from dense.client.client import Client
from dense.errors import InputError
from dense.files.folder import check_folder
from dense.files.results import Results
from dense.runtime.tally import Tally
from dense.web import wire

_HASHED = "Devices are named by their salted hash, since a node keeps no ids."
_WITHHELD = "samples.csv is empty, since only an operator may see representatives."


@dataclass(frozen=True)
class Exported:
    periods: int
    events: int
    notes: list[str]


async def export(client: Client, app: str, out: Path, *, since: str | None = None) -> Exported:
    check_folder(out)
    path = f"/v1/apps/{quote(app, safe='')}"
    settings = (await client.call("GET", path))["settings"]
    results, tally, notes = Results(_device_names), Tally(), set()
    query: dict[str, str | int] = {"since": since} if since else {}
    while page := wire.decode(await client.download(f"{path}/history", **query), packed=True):
        for end_us, period, samples, sampled, tally in map(codec.unpack, page):  # noqa: B007 (the last tally is wanted)
            query = {"after_us": end_us}
            if period is not None and (period.online or len(period.ended)):
                results.add(period, samples)
                shown = period.clusters if samples is None else samples
                results.backdrop.add(lat=shown.lat, lon=shown.lon)
            if sampled:
                notes.add(_WITHHELD if samples is None else _HASHED)
    if not results.periods:
        raise InputError(f"{app} has published no period with devices and an event-tracking component yet.")
    summary = {"received": tally.received, "accepted": tally.accepted, "dropped": tally.dropped, "settings": settings}
    results.write(out, summary=summary, title=app, notes=sorted(notes))
    return Exported(len(results.periods), len(results.chronicle.events()), sorted(notes))


def _device_names(keys: Ints) -> list[str]:
    """The letters keep a spreadsheet from reading a hash as a number."""
    return [f"dv{key:016x}" for key in keys.view(np.uint64).tolist()]
