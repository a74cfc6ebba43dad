"""The subprocess that a third party's component runs in. It answers length-prefixed calls on its standard streams."""

import asyncio
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

from dense.core import codec
from dense.core.errors import COMPONENT_FAULTS, DenseError, describe_error
from dense.graph import registry
from dense.graph.component import Context
from dense.node.failures import packed_error
from dense.node.hosting.instance import Instance
from dense.node.hosting.runners import kill_with_workers


def main() -> None:
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the component prints goes to the node's log
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the node decides when this ends
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()

    def read() -> Any:
        size = int.from_bytes(calls.read(4))
        return codec.unpack(calls.read(size)) if size else None

    use, settings, (app, component, stream, folder) = read()
    context = Context(app, component, stream, Path(folder))
    instance = Instance(use, settings, context)
    with asyncio.Runner() as runner:
        while call := read():
            method, *arguments = call
            try:
                if method == "examine":
                    result: Any = registry.examine(use, settings, {}, context)
                else:
                    result = runner.run(getattr(instance, method)(*arguments))
                reply = codec.pack([None, result])
            except COMPONENT_FAULTS as error:
                known = error if isinstance(error, DenseError) else DenseError(describe_error(error))
                reply = codec.pack([packed_error(known), None])
            replies.write(len(reply).to_bytes(4) + reply)
            replies.flush()
        runner.run(instance.close())


def _exit_with(parent: int) -> None:
    """A hung component must not outlive a node that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    kill_with_workers(os.getpid())


if __name__ == "__main__":
    main()
