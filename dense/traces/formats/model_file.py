"""Stream models by name, and from the files that `dense stream` saves."""

from pathlib import Path

from dense.core.errors import InputError
from dense.online.denstream import DenStream
from dense.online.dstream import DStream
from dense.online.model import StreamModel
from dense.online.rtdbstream import RTDBStream

ALGORITHMS: dict[str, type[StreamModel]] = {"rtdbstream": RTDBStream, "denstream": DenStream, "dstream": DStream}


def read_model(path: Path) -> StreamModel:
    try:
        return StreamModel.from_bytes(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path} cannot be resumed. {error}") from None
