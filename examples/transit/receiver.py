"""The control room: it verifies each webhook's signature, and prints the news once.

HOOK_SECRET=whsec_... python receiver.py [PORT]
"""

import os
import sys
from collections import deque
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

MAX_BYTES = 1 << 20
verifier = Webhook(os.environ["HOOK_SECRET"])
seen: deque[str] = deque(maxlen=1000)  # a notice may come twice, with the same id


def describe(notice: dict) -> str:
    if not notice["type"].startswith("dense.event."):  # such as dense.stream.silent, when the buses' feed stops
        return f"{notice['subject']}: {notice['type'].removeprefix('dense.').replace('.', ' ')}"
    what, event = notice["type"].removeprefix("dense.event."), notice["data"]["properties"]
    why = f" ({event['end_reason']})" if "end_reason" in event else ""
    return f"hold-up {event['id']} {what}{why}: {event['peak_size']} buses at {event['lat']:.4f}, {event['lon']:.4f}"


class Receiver(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        try:
            body = self.rfile.read(max(0, min(int(self.headers.get("Content-Length", 0)), MAX_BYTES)))
            notice = verifier.verify(body, dict(self.headers))
        except (WebhookVerificationError, ValueError):
            self.send_error(401)
            return
        if notice["id"] not in seen:
            seen.append(notice["id"])
            print(notice["time"], describe(notice), flush=True)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8761), Receiver).serve_forever()
