"""Where a node and the commands find each other when told nothing."""

import os
from pathlib import Path

HTTP_PORT = 8750
URL = f"http://127.0.0.1:{HTTP_PORT}"


def link_port(http_port: int) -> int:
    """So that nodes on one machine need only different HTTP ports. Zero takes any free port."""
    return http_port + 100 if 0 < http_port <= 65_435 else 0


def key_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "dense" / "cluster.key"


def data_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "dense" / name
