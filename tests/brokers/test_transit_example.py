import asyncio
import base64
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from dense.deploy.local_cluster import free_ports

EXAMPLE = Path(__file__).parents[2] / "examples" / "transit"


async def test_the_control_room_hears_of_a_hold_up_and_refuses_an_unsigned_one(served, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_" + base64.b64encode(b"a secret for this test").decode())
    feed_port, hook_port = map(str, free_ports(2))
    graph = (EXAMPLE / "app.yaml").read_text().replace(":8760/", f":{feed_port}/").replace(":8761/", f":{hook_port}/")
    assert feed_port in graph and hook_port in graph
    async with AsyncExitStack() as stack, asyncio.timeout(120):
        for script, port in (("feed.py", feed_port), ("receiver.py", hook_port)):
            process = await asyncio.create_subprocess_exec(
                sys.executable, EXAMPLE / script, port, stdout=asyncio.subprocess.PIPE
            )
            stack.push_async_callback(process.wait)
            stack.callback(process.kill)
        await served.call("POST", "/v1/apps", {"graph": graph})
        started, ended = [(await process.stdout.readline()).decode() for _ in range(2)]
        async with served.session.post(f"http://127.0.0.1:{hook_port}/hook", json={"id": "forged"}) as reply:
            assert reply.status == 401
    event = re.search(r"hold-up (ev\w+) started: \d buses at 36\.22\d\d, 20\.0000", started)[1]
    assert re.search(f"hold-up {event} ended: [3-6] buses", ended)
