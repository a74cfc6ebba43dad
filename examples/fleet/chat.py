"""A stand-in for a chat, which prints the messages that are sent to json://127.0.0.1:PORT.

python chat.py PORT
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Chat(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        print("Chat:", json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"], flush=True)
        self.send_response_only(200)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Chat).serve_forever()
