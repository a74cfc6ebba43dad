"""Where a node and the commands find each other: the default ports and paths, and a node's address as typed."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from dense.core.errors import InputError

HTTP_PORT = 8750
URL = f"http://127.0.0.1:{HTTP_PORT}"


def link_port(http_port: int) -> int:
    """The port for other nodes, which follows the HTTP port so that one option moves both. Zero takes any free port."""
    return http_port + 100 if 0 < http_port <= 65_435 else 0


def key_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "dense" / "cluster.key"


def data_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "dense" / name


def parse_url(text: str) -> str:
    """A node's address, with no slash at the end. A bare host:port is taken as plain HTTP."""
    url = text.strip() if "://" in text else f"http://{text.strip()}"
    try:
        parts = urlsplit(url)
        plain = not (parts.query or parts.fragment or parts.username or " " in url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            return url.rstrip("/")
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a node's address. Give one such as http://127.0.0.1:8750.")
