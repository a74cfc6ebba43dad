"""The device that a file stands for, if it has no id column."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

_DATED_FOLDER = re.compile(
    r"(?i)(?<=/)((\w+=)?(19|20)\d\d([-_.]?[01]\d([-_.]?[0-3]\d([T_ -][\d:._-]+Z?)?)?|(/(\w+=)?\d\d?)+)(/(\w+=)?\d\d)?"
    r"|day[-_ ]?\d+|(mon|tues|wednes|thurs|fri|satur|sun)day)/"
)


def device_names(files: Sequence[tuple[str, str]]) -> list[str]:
    """Name the device of each file, given its whole folder and its name without an extension.

    Files of one name in different folders are different devices, so their folders join their names. A folder that is
    named like a date makes no difference: `2024-05-20/bus7` and `2024-05-21/bus7` are one bus.
    """
    undated = {folder: _DATED_FOLDER.sub("", f"{folder}/").split("/")[:-1] for folder in {each for each, _ in files}}
    if len(undated) == 1:
        return [escaped_name(name) for _, name in files]
    levels = map(set, zip(*undated.values(), strict=False))
    shared = len(list(takewhile(lambda names: len(names) == 1, levels)))
    own = {folder: "/".join(parts[shared:]) for folder, parts in undated.items()}
    folders = defaultdict(set)
    for folder, name in files:
        folders[name].add(own[folder])
    names = (f"{own[folder]}/{name}".lstrip("/") if len(folders[name]) > 1 else name for folder, name in files)
    return list(map(escaped_name, names))


def escaped_name(path: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
