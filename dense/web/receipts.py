"""What a sender is told about its fixes."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from dense.core.fixes import Drop
from dense.ingest.bodies import Batch
from dense.ingest.readings import Asking, asking, waiting_for
from dense.ingest.tally import Tally
from dense.ingest.tracking_apps import Report
from dense.web.services import NodeServices


class Receipt(TypedDict):
    received: int
    accepted: Annotated[int, Field(description="Stored on disk, and on a standby if the cluster has one.")]
    late: Annotated[int, Field(description="Of a batch's accepted fixes, those whose period was sealed already.")]
    dropped: Annotated[dict[str, int], Field(description="By reason.")]
    owner: Annotated[str | None, Field(description="The node that clusters the last fix's place: the best to use.")]
    requests: list[Asking]


def receipt(
    site: NodeServices, stream: str, item: Report | Drop | Batch, tally: Tally, requests: list[Asking]
) -> Receipt:
    lat = lon = None
    if isinstance(item, Report):
        lat, lon = item.lat, item.lon
    elif isinstance(item, Batch) and len(item.fixes):
        lat, lon = float(item.fixes.lat[-1]), float(item.fixes.lon[-1])
    return {
        "received": tally.received,
        "accepted": tally.accepted,
        "late": tally.late,
        "dropped": tally.dropped,
        "owner": site.owner_url(stream, lat, lon),
        "requests": requests,
    }


def requests_for(site: NodeServices, stream: str, item: Report | Drop | Batch, device: int | None) -> list[Asking]:
    """The requests that wait for whoever sent this."""
    if device is None and isinstance(item, Batch):
        return waiting_for(site.apps.devices, stream, item)
    name = item.id if isinstance(item, Report) else None
    key = site.inlet.key(name, device)
    return [] if key is None else [asking(request, name) for request in site.apps.devices.requests(stream, key)]
