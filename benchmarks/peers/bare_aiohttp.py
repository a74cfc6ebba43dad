"""The peer: an aiohttp handler that parses a JSON body and answers. It checks no token, and stores nothing.

python benchmarks/peers/bare_aiohttp.py PORT
"""

import sys

import uvloop
from aiohttp import web


async def take(request):
    return web.json_response({"accepted": int("id" in await request.json())})


app = web.Application()
app.router.add_post("/v1/fixes/{stream}", take)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None, loop=uvloop.new_event_loop())
