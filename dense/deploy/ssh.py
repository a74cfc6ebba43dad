"""One SSH connection to a host, with the agent running at its far end."""

import asyncio
import json
import shlex
from collections import deque
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import asyncssh

from dense.core.errors import DenseError
from dense.deploy.inventory import Host
from dense.deploy.remote.agent import ANSWER

CONNECT_S = 20
ANSWER_S = 300.0

_BOOT = "import json,sys;exec(json.loads(sys.stdin.readline()))"
_LOADER = """
import sys, types
if sys.version_info < (3, 11):
    sys.exit("Its Python is %d.%d, and DENSE needs 3.11 or newer. Name one with 'python:'." % sys.version_info[:2])
for name, source in json.loads(sys.stdin.readline()):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
module.serve()
"""


class HostFailure(DenseError):
    """Something went wrong on one host. The others can go on."""


def remote_source(module: str) -> str:
    return files("dense.deploy.remote").joinpath(f"{module}.py").read_text(encoding="utf-8")


class Session:
    """Sends requests to the agent on one host, one at a time."""

    def __init__(self, connection: asyncssh.SSHClientConnection, agent: asyncssh.SSHClientProcess[str]) -> None:
        self._connection, self._agent = connection, agent
        self._lock = asyncio.Lock()
        self.address: str = connection.get_extra_info("host")  # the name once the SSH configuration is applied

    @classmethod
    async def open(cls, host: Host, ssh_config: Path | None) -> Self:
        """Connect with the user's SSH configuration, and start our agent. A host whose key is unknown is refused."""
        try:
            connection = await asyncssh.connect(
                host.host,
                host.port or (),
                username=host.user or (),
                config=[ssh_config] if ssh_config else (),
                agent_forwarding=False,
                connect_timeout=CONNECT_S,
                keepalive_interval=15,
                keepalive_count_max=4,
            )
        except asyncssh.HostKeyNotVerifiable:
            raise HostFailure("Its SSH key is not among your known hosts, or has changed. Check it with ssh.") from None
        except asyncssh.PermissionDenied as error:
            raise HostFailure(f"{error.reason}. Give it your public key, or load your key into ssh-agent.") from None
        except TimeoutError:
            raise HostFailure(f"Unreachable: no answer in {CONNECT_S} s.") from None
        except (OSError, asyncssh.Error) as error:
            raise HostFailure(f"Unreachable: {error}") from None
        except ValueError as error:
            raise HostFailure(f"Cannot use your SSH configuration or keys: {error}") from None
        command = shlex.join([host.python.replace("~/", "./", host.python.startswith("~/")), "-I", "-c", _BOOT])
        try:
            agent = await connection.create_process(
                command, stderr=asyncssh.STDOUT, request_pty=False, errors="replace"
            )
        except asyncssh.Error as error:
            connection.close()
            raise HostFailure(f"Cannot run a command: {error}") from None
        session = cls(connection, agent)
        modules = [(f"dense.deploy.remote.{name}", remote_source(name)) for name in ("software", "service", "agent")]
        for message in (_LOADER, modules, [host.folder, host.slug]):
            session._send(message)
        return session

    async def ask(self, request: str, *, within_s: float = ANSWER_S, **arguments: object) -> Any:
        """Call a method of `remote.agent.Agent`."""
        output: deque[str] = deque(maxlen=8)
        try:
            async with self._lock, asyncio.timeout(within_s):
                self._send([request, arguments])
                while not (line := await self._agent.stdout.readline()).startswith(ANSWER):
                    if not line:
                        raise HostFailure("\n".join(filter(None, output)) or "The connection closed.")
                    output.append(line.strip()[:300])
                while not line.endswith("\n") and (rest := await self._agent.stdout.readline()):
                    line += rest  # a line longer than the channel's window comes in parts
                answer = json.loads(line.removeprefix(ANSWER))
        except TimeoutError:
            self.close()
            raise HostFailure(f"No answer in {within_s:.0f} s.") from None
        except (OSError, ValueError, asyncssh.Error) as error:
            raise HostFailure(f"The connection broke: {error}") from None
        if "failure" in answer:
            raise HostFailure(answer["failure"])
        return answer["result"]

    def close(self) -> None:
        self._connection.close()

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # reading tells why
            self._agent.stdin.write(json.dumps(message) + "\n")
