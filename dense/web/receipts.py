"""What a sender is told about its fixes."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from dense.core.fixes import Drop
from dense.ingest.bodies import ParsedBatch, ParsedFix
from dense.ingest.readings import ReadingRequest
from dense.ingest.tally import Tally
from dense.web.services import NodeServices


class Receipt(TypedDict):
    received: int
    accepted: Annotated[int, Field(description="Stored on disk, and on a standby if the cluster has one.")]
    late: Annotated[int, Field(description="Of a batch's accepted fixes, those whose period was sealed already.")]
    dropped: Annotated[dict[str, int], Field(description="By reason.")]
    owner: Annotated[str | None, Field(description="The node that clusters the last fix's place: the best to use.")]
    requests: list[ReadingRequest]


def receipt(
    site: NodeServices, stream: str, item: ParsedFix | Drop | ParsedBatch, tally: Tally, requests: list[ReadingRequest]
) -> Receipt:
    lat = lon = None
    if isinstance(item, ParsedFix):
        lat, lon = item.lat, item.lon
    elif isinstance(item, ParsedBatch) and len(item.fixes):
        lat, lon = float(item.fixes.lat[-1]), float(item.fixes.lon[-1])
    return {
        "received": tally.received,
        "accepted": tally.accepted,
        "late": tally.late,
        "dropped": tally.dropped,
        "owner": site.owner_url(stream, lat, lon),
        "requests": requests,
    }
