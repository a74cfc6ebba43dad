"""Which key file a node uses, and that it is the one its data was written with."""

from pathlib import Path

from dense.core import defaults
from dense.core.errors import InputError
from dense.node.process.settings import NodeSettings
from dense.node.store import FINGERPRINT_FILE, key_fingerprint
from dense_overlay import keys


def key_file_for(settings: NodeSettings) -> Path:
    """Find the node's key file, and check it against the data. Only a founding node that was given none makes one."""
    path, recorded = settings.key or defaults.key_file(), settings.data / FINGERPRINT_FILE
    if not path.exists():
        if settings.join or recorded.exists():
            raise InputError(f"There is no key file at {path}. Copy the cluster's there, or name it with --key.")
        if settings.key:
            raise InputError(f"There is no key file at {path}. Make one with: dense keygen {path}")
        keys.load_or_create(path)
    if recorded.exists() and recorded.read_text() != key_fingerprint(keys.load(path)):
        raise InputError(
            f"The data in {settings.data} belongs to a cluster with another key file than {path}. "
            "Name that one with --key, or use another --data."
        )
    return path
