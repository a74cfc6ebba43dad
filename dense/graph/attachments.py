"""Reading a graph, and the files that it names, on the machine that submits it."""

from pathlib import Path
from typing import get_args

from dense.core.errors import InputError
from dense.graph.document import MAX_GRAPH_BYTES
from dense.graph.draft import read_draft
from dense.graph.registry import is_built_in, load_component
from dense.graph.settings import Attachment, read_limited

MAX_ATTACHED_BYTES = 16 * 2**20


def read_submission(path: Path) -> tuple[str, dict[str, bytes]]:
    """The graph's text, and its files by the names that it gives them. Those are relative to the graph's folder."""
    try:
        text = read_limited(path, MAX_GRAPH_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    draft, files = read_draft(text, str(path)), {}
    for name, entry in draft.entries.items():
        fields = load_component(entry.use).model_fields if is_built_in(entry.use) else {}
        for setting, value in entry.settings.items():
            if setting in fields and Attachment in get_args(fields[setting].annotation) and isinstance(value, str):
                try:
                    files[value] = read_limited(path.parent / Path(value).expanduser(), MAX_ATTACHED_BYTES)
                except InputError as error:
                    raise draft.document.refuse([(["components", name, setting], str(error))]) from None
    check_size(files)
    return text, files


def check_size(files: dict[str, bytes]) -> None:
    if sum(map(len, files.values())) > MAX_ATTACHED_BYTES:
        raise InputError(f"The graph's files come to more than {MAX_ATTACHED_BYTES // 2**20} MB, which is the limit.")
