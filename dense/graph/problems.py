"""Saying what is wrong with a setting, and what was probably meant."""

import difflib
from collections.abc import Iterable

from pydantic import BaseModel, ValidationError

Problem = tuple[list[str | int], str]  # a place in the file, and a sentence


def suggest(word: str, known: Iterable[str]) -> str:
    known = sorted(known)
    close = difflib.get_close_matches(word[:100].lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."


def explain(error: ValidationError, model: type[BaseModel], owner: str) -> list[Problem]:
    problems: list[Problem] = []
    found = error.errors(include_url=False)
    strays = [str(each["loc"][0]) for each in found if each["type"] == "extra_forbidden"]
    meant = {suggest(stray, model.model_fields) for stray in strays}
    for each in found:
        place, name = list(each["loc"]), ".".join(map(str, each["loc"]))
        if each["type"] == "extra_forbidden" and len(place) == 1:
            problems.append((place, f"{owner} has no setting {name!r}. {suggest(name, model.model_fields)}"))
        elif each["type"] == "missing":
            about = getattr(model.model_fields.get(name), "description", None)
            if f"Did you mean {name}?" not in meant:
                problems.append((place, f"{owner} needs the setting {name!r}." + (f" {about}." if about else "")))
        else:
            message = each["msg"].removeprefix("Value error, ").replace("Input should", "This should").rstrip(".")
            problems.append((place, f"{name}: {message}." if name else f"{message}."))
    return problems
