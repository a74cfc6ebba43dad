"""A live feed in which a lost fix, event or notice shows, and a receiver for its notices."""

import asyncio
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dense.client.credentials import connect
from planetlab import load
from tests.nodes import wait_for

SIZE = 25
AHEAD_S = 3  # so that no fix of a crowd is late
CONVOY_S = 280


class Feed:
    """Lone devices that keep coming, and crowds. Each crowd has a latitude of its own, and must be one event."""

    def __init__(self, cluster):
        self.cluster, self.load = cluster, load.Load()
        self.notices, self.crowds, self.ended = {}, [], set()
        self._done = False

    def gather(self, lat, *, for_s=None):
        self.crowds.append(lat)
        self._send(lat, [(0, 0.0, 1e-5)] + ([(for_s, 0.0, 0.1)] if for_s else []))
        self.ended |= {lat} if for_s else set()

    def disperse(self, lat):
        self._send(lat, [(0, 0.0, 0.1)])
        self.ended.add(lat)

    def drive(self, lat):
        """A convoy that moves a kilometre in each period, so that only its members tell that it is the same event."""
        self.crowds.append(lat)
        self._send(lat, [(second, second * 0.012, 1e-5) for second in range(CONVOY_S)])

    def wait_for_more(self):
        """Wait until some more fixes have been acknowledged."""
        before = self.load.acknowledged
        wait_for(lambda: self.load.acknowledged > before + 20)

    def check(self):
        """Stop sending, and check that nothing was lost or doubled."""
        self._done = True
        self._sending.result()
        wait_for(lambda: len(self.told("ended")) >= len(self.ended))
        periods = self.periods()
        assert periods[-1].online == self.load.acknowledged + SIZE * len(self.crowds)
        assert load.missing(periods) == 0 and not any(period.partial for period in periods)
        events = self.cluster.call("GET", f"/v1/apps/{load.APP}/events")["features"]
        assert sorted(round(event["properties"]["lat"]) for event in events) == sorted(self.crowds)
        ids = {round(event["properties"]["lat"]): event["id"] for event in events}
        assert self.told("started") == Counter(ids.values())
        assert self.told("ended") == Counter(ids[lat] for lat in self.ended)

    def told(self, what):
        """How many different notices of a type each event has had."""
        return Counter(one["subject"] for one in list(self.notices.values()) if one["type"] == f"dense.event.{what}")

    def periods(self):
        """Every period, up to one that is sealed after this call."""

        async def reading():
            async with self._connect(0) as client:
                return await load.periods_until_now(client)

        return asyncio.run(reading())

    def _send(self, lat, moves):
        start_s = int(time.time()) + AHEAD_S + 0.5
        rows = [
            (f"crowd-{lat}-{member}", start_s + second, lat, east + member * spacing)
            for second, east, spacing in moves
            for member in range(SIZE)
        ]
        batch = dict(zip(("id", "time", "lat", "lon"), map(list, zip(*rows, strict=True)), strict=True))
        assert self.cluster.call("POST", f"/v1/fixes/{load.APP}", batch)["accepted"] == len(rows)

    def _connect(self, first):
        urls = [node.url for node in self.cluster.nodes]
        return connect(",".join(urls[first:] + urls[:first]), self.cluster.key_file)

    async def _keep_sending(self):
        async with self._connect(0) as one, self._connect(1) as two, self._connect(2) as three:
            one.patience_s = two.patience_s = three.patience_s = 200
            while not self._done:
                await asyncio.gather(*(self.load.send(client, 5) for client in (one, two, three)), asyncio.sleep(0.3))


@contextmanager
def feeding(cluster):
    feed = Feed(cluster)

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            feed.notices[notice["id"]] = notice
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server, ThreadPoolExecutor(1) as pool:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sink = f"  hook: {{use: webhook, input: events, url: 'http://127.0.0.1:{server.server_port}/'}}\n"
        try:
            cluster.submit(load.GRAPH + sink)
            for node in cluster.nodes:
                wait_for(lambda node=node: load.APP in json.dumps(cluster.call("GET", "/v1/apps", node=node)))
            feed._sending = pool.submit(asyncio.run, feed._keep_sending())
            yield feed
        finally:
            feed._done = True
            server.shutdown()
