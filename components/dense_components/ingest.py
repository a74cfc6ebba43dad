"""The component that takes the fixes sent to a stream."""

from dense.graph.component import Ingest


class GpsIngest(Ingest):
    """The latest position of each device that reports to a stream, over HTTP, a WebSocket or `dense send`."""
