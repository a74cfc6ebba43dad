"""Refusing, on Windows, the commands that run or prepare nodes."""

from dense.core.errors import DenseError

NODE_COMMANDS = ("node", "up", "keygen", "restore", "recover", "deploy")


def require_posix(command: str) -> None:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise DenseError(
            f"Nodes need POSIX signals and file locks, so run `dense {command}` on Linux, in WSL or in Docker."
        ) from None
