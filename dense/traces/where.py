"""The --where condition. Text has no types, so each column takes the likeliest one that the condition allows."""

from collections.abc import Mapping
from itertools import islice, product

import polars as pl

from dense.core.errors import InputError
from dense.traces.roles import Roles
from dense.traces.values import numbers

_MOST_TYPINGS = 256


def columns_used(condition: str | None, roles: Roles, where: str) -> dict[str, int]:
    """Find the column behind each name in the condition."""
    if condition is None:
        return {}
    try:
        mentioned = pl.sql_expr(condition).meta.root_names()
    except pl.exceptions.PolarsError as error:
        raise InputError(f'--where {condition!r} is not an SQL condition, such as "speed > 0.5": {error}') from None
    used = {}
    for name in mentioned:
        column = roles.column(name)
        if column is None and name.lower() in ("lat", "lon"):
            column = roles.at["point"]
        if column is None:
            raise InputError(
                f"--where mentions {name!r}, but {where} has only {', '.join(filter(None, roles.names))}. "
                "Put text in 'single quotes', and a name with spaces in \"double quotes\"."
            )
        used[name] = column
    return used


def matching(condition: str, columns: Mapping[str, list[pl.Series]], rows: int) -> pl.Series:
    """Find which rows meet the condition, given the forms that each column can take, likeliest first."""
    failures = []
    for forms in islice(product(*columns.values()), _MOST_TYPINGS):
        table = pl.DataFrame(dict(zip(columns, forms, strict=True)) or {"row": pl.zeros(rows, eager=True)})
        try:
            met = table.sql(f"SELECT ({condition}\n) AS met FROM self").to_series()
        except pl.exceptions.PolarsError as error:
            failures.append(str(error).splitlines()[0])
            continue
        if met.dtype == pl.Boolean and len(met) == rows:
            return met.fill_null(False)
        failures.append("it is not true or false for each row")
    raise InputError(f"--where {condition!r} cannot be applied: {failures[0]}")


def forms(column: pl.Series) -> list[pl.Series]:
    if column.dtype != pl.String:
        return [column, column.cast(pl.String)] if column.dtype.is_numeric() else [column]
    numeric = numbers(column).fill_nan(None)
    truth = column.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    if truth.count() * 2 > column.count():
        return [truth, column]
    return [numeric, column] if numeric.count() * 2 >= column.count() else [column, numeric]
