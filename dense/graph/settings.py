"""Types for components' settings. Each keeps one spelling of a value, so that equal settings are seen to be equal."""

import base64
import re
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from dense.core.errors import DenseError, InputError
from dense.core.units import Budget, Radius, format_duration, parse_duration_us

T = TypeVar("T")


def check_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        raise InputError(f"{text[:80]!r} cannot be a name. Use up to 64 letters, digits, '-', '_' and '.'.")
    return text


def _check_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", text):
        raise InputError("Give the name of an environment variable, such as HOOK_SECRET, and not the secret itself.")
    return text


ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)  # for a list of texts
Name = Annotated[str, AfterValidator(check_name)]
SecretName = Annotated[str, AfterValidator(_check_variable)]
Duration = Annotated[str, AfterValidator(lambda text: format_duration(parse_duration_us(text)))]
Length = Annotated[str, AfterValidator(lambda text: str(Radius.parse(text)))]
Share = Annotated[str, AfterValidator(lambda text: str(Budget.parse(text)))]


class Attachment(BaseModel):
    """A file that a graph names. It is read where the graph is submitted; a node never opens the path."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    file: str
    base64: str

    @model_validator(mode="before")
    @classmethod
    def _attach(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        content = (info.context or {}).get(value)
        if content is None:
            raise InputError(f"The file {value} did not come with the graph. Send both with: dense submit app.yaml")
        return {"file": PurePath(value).name, "base64": base64.b64encode(content).decode()}

    @classmethod
    def of(cls, path: Path, limit: int) -> "Attachment":
        return cls(file=str(path), base64=base64.b64encode(read_limited(path, limit)).decode())

    def read(self, reader: Callable[[Path], T]) -> T:
        """What a reader of files makes of this one."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "attached" + re.sub(r"[^\w.]", "", "".join(PurePath(self.file).suffixes))[-20:])
            path.write_bytes(base64.b64decode(self.base64))
            try:
                return reader(path)
            except DenseError as error:
                raise InputError(str(error).replace(str(path), self.file)) from None


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 1024:,} KB.")
    return content
