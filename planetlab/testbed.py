"""Real SSH servers on this machine, for the emulated network and the tests."""

import getpass
import os
import pwd
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from importlib.util import cache_from_source
from pathlib import Path

import asyncssh
import numba.core.caching
import psutil

import dense
from dense.deploy.release import Release
from dense.node.warm_up import warm_up

_SSHD = """\
ListenAddress {address}:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
AllowTcpForwarding no
SetEnv HOME={home} PATH={home}/bin:/usr/bin:/bin
"""

_SSH = """\
User {user}
IdentityFile {folder}/user_key
IdentityAgent none
UserKnownHostsFile {folder}/known_hosts
"""

# Stand-ins come first on the hosts' PATH, so that this machine's own crontabs and systemd are never touched.
_STAND_INS = {
    "crontab": 'if [ "$1" = -l ]; then cat ~/crontab; else cat > ~/crontab; fi',
    "systemctl": "exit 1",
    "loginctl": "exit 1",
}


@dataclass(frozen=True)
class Testbed:
    """The hosts share one account and one home folder, as a department's machines do."""

    folder: Path
    user: str
    _stack: ExitStack

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh_config"

    @property
    def _as_account(self) -> list[str]:
        """The words that make a command run as the account."""
        ids = pwd.getpwnam(self.user)
        return ["setpriv", f"--reuid={ids.pw_uid}", f"--regid={ids.pw_gid}", "--clear-groups"] * (os.geteuid() == 0)

    def python(self) -> str:
        """Return a Python of this process's version that the account can run, so that its libraries fit."""
        name = f"python{sys.version_info.major}.{sys.version_info.minor}"
        for path in os.path.realpath(sys.executable), f"/usr/bin/{name}":
            with suppress(OSError, subprocess.CalledProcessError):
                subprocess.run([*self._as_account, "env", path, "-I", "-c", ""], check=True, capture_output=True)
                return path
        raise FileNotFoundError(f"needs a {name} that an ordinary user can run. Install one outside root's home")

    def start_sshd(self, address: str, port: int, *, inside: Sequence[str] = ()) -> None:
        """It runs as the account itself. `inside` is a command that runs another, such as `ip netns exec NAME`."""
        config, log = self.folder / f"sshd-{address}-{port}", self.folder / f"sshd-{address}-{port}.log"
        config.write_text(_SSHD.format(address=address, port=port, folder=self.folder, home=self.home))
        command = [*inside, *self._as_account, "/usr/sbin/sshd", "-D", "-e", "-f", config]
        with log.open("w") as file:
            server = subprocess.Popen(command, stderr=file)
        self._stack.callback(server.wait)
        self._stack.callback(server.terminate)
        while "Server listening" not in log.read_text():
            if server.poll() is not None:
                raise RuntimeError(f"sshd did not start: {log.read_text()}")
            time.sleep(0.02)
        with (self.folder / "known_hosts").open("a") as known:
            known.write(f"[{address}]:{port} {(self.folder / 'host_key.pub').read_text()}")

    def stand_in(self, name: str, script: str) -> None:
        (self.home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.home / "bin" / name).chmod(0o755)

    def hand_over(self, path: Path) -> None:
        """Give the account a file or folder that was made for it."""
        for each in (path, *path.rglob("*")):
            shutil.chown(each, self.user)

    def shortcut(self, release: Release) -> dict[str, object]:
        """Inventory settings with which hosts download and compile nothing: they get this process's libraries and
        compiled kernels."""
        environment, cache = self.folder / "environment", self.home / "kernels"
        subprocess.run([self.python(), "-m", "venv", "--without-pip", environment], check=True)
        (libraries,) = environment.glob("lib/*/site-packages")
        pinned = [distribution(pin[1]) for need in release.requirements if (pin := re.match(r"([\w.-]+)==", need))]
        for found in pinned:
            names = [str(file) for file in found.files or () if file.parts[0] != ".."]
            for name in {*names, *(cache_from_source(name) for name in names if name.endswith(".py"))}:
                if (source := Path(str(found.locate_file(name)))).exists():
                    _link(source, libraries / name)

        warm_up()
        ours, theirs = Path(dense.__file__).parent, self.home / ".local/share/dense/deploy/software"
        for kernel in ours.glob("**/__pycache__/*.nb[ic]"):
            there = theirs / release.packages[0].name / kernel.parent.relative_to(ours.parent)
            place = cache / numba.core.caching._CacheLocator.get_suitable_cache_subpath(there)
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(kernel, place)
        self.hand_over(cache)
        return {"python": str(environment / "bin/python"), "env": {"NUMBA_CACHE_DIR": str(cache)}}

    def processes(self) -> list[psutil.Process]:
        """The keepers and nodes that were started on these hosts, with their children."""
        found = []
        for state in self.home.glob("**/nodes/*/keeper.json"):
            with suppress(psutil.Error):
                keeper = psutil.Process(int(state.read_text()[1:].partition(",")[0]))
                if keeper.cmdline()[-1:] == [str(state.with_name("keeper.py"))]:
                    found += [keeper, *keeper.children(recursive=True)]
        return found


@contextmanager
def open_testbed() -> Iterator[Testbed]:
    """Under root, the hosts get a new unprivileged account. Otherwise they use the current one.

    Leaving the block removes the account, the servers, the nodes and all their files.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dense-hosts-"))).resolve()
        if os.geteuid() == 0:
            bed = Testbed(folder, f"dense-{secrets.token_hex(4)}", stack)
            subprocess.run(["useradd", "-M", "-d", bed.home, "-s", "/bin/bash", "-p", "*", bed.user], check=True)
            stack.callback(subprocess.run, ["userdel", "--force", bed.user], capture_output=True)
            folder.chmod(0o755)
        else:
            bed = Testbed(folder, getpass.getuser(), stack)
        _furnish(bed)
        stack.callback(_kill_nodes, bed)
        yield bed


def _furnish(bed: Testbed) -> None:
    folder = bed.folder
    for private, public in (("host_key", "host_key.pub"), ("user_key", "authorized_keys")):
        key = asyncssh.generate_private_key("ssh-ed25519")
        (folder / private).touch(mode=0o600)
        key.write_private_key(folder / private)
        key.write_public_key(folder / public)
    bed.ssh_config.write_text(_SSH.format(user=bed.user, folder=folder))
    (bed.home / "bin").mkdir(parents=True)
    (bed.home / "crontab").touch()
    for name, script in _STAND_INS.items():
        bed.stand_in(name, script)
    bed.hand_over(bed.home)
    bed.hand_over(folder / "host_key")


def _kill_nodes(bed: Testbed) -> None:
    processes = bed.processes()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # another file system
        shutil.copy2(source, target)
