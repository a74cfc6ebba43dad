"""Finding a cluster, and proving a right to use it."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from dense.client.client import Client
from dense.core import defaults
from dense.core.errors import InputError
from dense.core.tokens import Bearer, TokenRole, mint
from dense.core.units import SECOND_US
from dense_overlay.keys import KeyFile, check_private

_LIFE_US = 900 * SECOND_US


def connect(nodes: str | None = None, key: Path | None = None, token: str | None = None) -> Client:
    """Make a client for `async with`. It uses the token, or else the key file, or else the default node's key file."""
    urls = [defaults.parse_url(url) for url in (nodes or "").split(",") if url.strip()] or [defaults.URL]
    if not token:
        return Client(urls, _operator(key))
    if not re.fullmatch("[!-~]*", token := token.strip()):
        raise InputError("That is not a token. Give only the first line of what `dense token` printed.")
    return Client(urls, lambda: token)


def _operator(key: Path | None) -> Callable[[], str]:
    """Return a maker of operator's tokens that soon expire, so that the key never leaves this machine."""
    if key is None and not defaults.key_file().exists():
        raise InputError(
            f"There is no key file at {defaults.key_file()}. Start a node here with `dense node`; "
            "or give --key (DENSE_KEY) or --token (DENSE_TOKEN) for one that runs elsewhere."
        )
    key_file = KeyFile(key or defaults.key_file())
    check_private(key_file.path)

    def fresh() -> str:
        now_us = int(time.time()) // 60 * 60 * SECOND_US
        # In a rotation, every node knows the older secret, and some may not know the newer one yet.
        return mint(Bearer(TokenRole.OPERATOR), key_file.keys.token[-1], now_us=now_us, expires_us=now_us + _LIFE_US)

    return fresh
