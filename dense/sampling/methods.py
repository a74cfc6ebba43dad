"""The names of the sampling methods, apart from the code that is slow to import."""

from typing import Literal, get_args

from dense.core.errors import InputError

Method = Literal["balanced", "kde", "uniform"]
METHODS: tuple[Method, ...] = get_args(Method)


def parse_method(text: str) -> Method:
    for method in METHODS:
        if text == method:
            return method
    raise InputError(f"{text!r} is not a sampling method. Choose balanced, kde or uniform.")
