"""Checking that a node is healthy, before the next one is stopped."""

import asyncio
import time
from collections.abc import Collection
from typing import Any

from dense.deploy.hosts import ConnectedHost
from dense.deploy.ssh import HostFailure
from dense.node.roster import ENGINE, UPGRADE_WAIT
from dense_overlay.keys import Keys
from dense_overlay.voters import voter_count

WAIT_S = 180.0
_RECOVER_S = 30.0  # for a node that was left alone to be healthy
_STEADY_S = 1.0
_POLL_S = 0.25


class Crashed(HostFailure):
    """The node's process ended by itself."""


def health_problem(
    remote: ConnectedHost, answer: dict[str, Any], already_failing: Collection[str] | None = None
) -> str | None:
    """Say what is wrong with a node, going by its answer to a call for the status, or return None.

    Given the streams that were `already_failing`, any other that fails is held against the node.
    """
    status = answer["body"]
    if not answer["digest"]:
        return "The node keeps ending." if answer["running"] else "The node is not running."
    if answer["status"] != 200:
        return str(status.get("error") or "The node does not answer.")
    if status["problem"]:
        return str(status["problem"])
    working = [node for node in status["nodes"] if node["alive"] and not node["leaving"]]
    if not any(node["id"] == status["node"] and node["address"] == str(remote.addresses.advertise) for node in working):
        return f"The cluster does not count it as alive at {remote.addresses.advertise}."
    if sum(node["voter"] for node in working) < voter_count(len(working)):
        return "The cluster does not have all its voters yet."
    for stream, error in failing_streams(answer).items():
        if already_failing is not None and stream not in already_failing:
            return f"The periods of {stream} do not close: {error}"
    return None


def failing_streams(answer: dict[str, Any]) -> dict[str, str]:
    """Return why each stream's periods do not close, unless they only wait for the other nodes' upgrade."""
    errors = {stream["stream"]: stream["error"] for stream in answer["body"].get("streams", ())}
    return {stream: error for stream, error in errors.items() if error and UPGRADE_WAIT not in error}


def upgrade_wait(answer: dict[str, Any]) -> str | None:
    """Return the reason that periods wait for an upgrade, if they do."""
    errors = (stream["error"] or "" for stream in answer["body"].get("streams", ()))
    return next((error for error in errors if UPGRADE_WAIT in error), None)


def has_older_engine(answer: dict[str, Any]) -> bool:
    """Whether a live node's engine is older than the one being deployed. The status of engine 1 names none."""
    return any(node["alive"] and node.get("engine", 1) < ENGINE for node in answer["body"].get("nodes", ()))


async def wait_healthy(
    remote: ConnectedHost, keys: Keys, *, started: bool = True, already_failing: Collection[str] | None = None
) -> None:
    """Wait until a node is healthy. One that was just `started` must not end, and must stay healthy a moment."""
    wait_s = WAIT_S if started else _RECOVER_S
    unhealthy_at = begun = time.monotonic()
    while True:
        answer = await remote.call(keys)
        if started and (answer["exits"] or not answer["running"]):
            raise Crashed(await _with_log(remote, "The node ended."))
        if problem := health_problem(remote, answer, already_failing):
            unhealthy_at = time.monotonic()
            if unhealthy_at - begun > wait_s:
                raise HostFailure(await _with_log(remote, f"Not healthy after {wait_s:.0f} s. {problem}"))
        elif not started or time.monotonic() - unhealthy_at > _STEADY_S:
            return
        await asyncio.sleep(_POLL_S)


async def _with_log(remote: ConnectedHost, text: str) -> str:
    return "\n".join([f"{text} Its log ends:", *await remote.session.ask("logs", lines=6)])
