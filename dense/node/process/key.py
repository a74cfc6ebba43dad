"""Which key file a node uses, and that it is the one its data was written with."""

import hashlib
from pathlib import Path

from dense.core import defaults
from dense.core.atomic import replacing
from dense.core.errors import InputError
from dense.node.process.settings import NodeSettings
from dense_overlay import keys

_FINGERPRINT_FILE = "key-fingerprint"


def key_file_for(settings: NodeSettings) -> Path:
    """Find the node's key file, and check it against the data. Only a founding node that was given none makes one."""
    path, recorded = settings.key or defaults.key_file(), settings.data / _FINGERPRINT_FILE
    if not path.exists():
        if settings.join or recorded.exists():
            raise InputError(f"There is no key file at {path}. Copy the cluster's there, or name it with --key.")
        if settings.key:
            raise InputError(f"There is no key file at {path}. Make one with: dense keygen {path}")
        keys.load_or_create(path)
    if recorded.exists() and recorded.read_text() != _fingerprint(keys.load(path)):
        raise InputError(
            f"The data in {settings.data} belongs to a cluster with another key file than {path}. "
            "Name that one with --key, or use another --data."
        )
    return path


def record_key_fingerprint(folder: Path, cluster_keys: keys.Keys) -> None:
    """Tie a data folder to its cluster's keys. Under another salt, every device would get a second key."""
    if not (folder / _FINGERPRINT_FILE).exists():
        with replacing(folder / _FINGERPRINT_FILE) as file:
            file.write(_fingerprint(cluster_keys).encode())


def _fingerprint(cluster_keys: keys.Keys) -> str:
    return hashlib.blake2b(key=cluster_keys.salt, digest_size=16, person=b"dense.folder").hexdigest()
