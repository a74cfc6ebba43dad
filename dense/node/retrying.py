"""Keeping an application's task alive, without letting its failures take the node out of work."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from dense.core.errors import DenseError
from dense_overlay.errors import OverlayError

log = logging.getLogger(__name__)


async def keep_trying(app: str, job: Callable[[], Awaitable[None]]) -> None:
    """Run a job until it returns, and start it again after each failure."""
    while True:
        try:
            return await job()
        except (OverlayError, DenseError) as error:
            log.debug("A task of %s starts again: %s", app, error)
        except Exception:
            log.exception("A task of %s failed, and starts again", app)
            await asyncio.sleep(10)
        await asyncio.sleep(0.5)
