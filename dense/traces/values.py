"""Numbers, coordinates and ids, from columns of any type. What cannot be read becomes null."""

import polars as pl

_SEXAGESIMAL = (
    r"(?i)^(?<before>[NSEW])?\s*(?<minus>-)?(?<d>\d+(?:\.\d+)?)\s*[°º]?\s*"
    r"(?:(?<m>\b\d+(?:\.\d+)?)\s*['′]\s*)?(?:(?<s>\b\d+(?:\.\d+)?)\s*(?:\"|″|'')\s*)?(?<after>[NSEW])?$"
)
_GROUPED = r"^-?\d{1,3}((,\d{3})+\.\d+|(\.\d{3})+,\d+|([\s']\d{3})+([.,]\d+)?)$"


def numbers(column: pl.Series) -> pl.Series:
    """Convert a column to Float64. Text may have a decimal comma, marks between thousands or a typographic minus."""
    if column.dtype.is_numeric():
        return column.cast(pl.Float64)
    text = texts(column)
    parsed = text.cast(pl.Float64, strict=False)
    return parsed if parsed.null_count() == text.null_count() else _normalised(text).cast(pl.Float64, strict=False)


def metres(column: pl.Series) -> pl.Series:
    """Convert a column as `numbers` does, and also read distances such as `30 m` and `±30m`."""
    parsed = numbers(column)
    return parsed if parsed.null_count() == column.null_count() else numbers(texts(column).str.strip_chars("± m"))


def degrees(column: pl.Series) -> pl.Series:
    """Convert a column as `numbers` does, and also read angles such as `39.9 N` and `39°54'15"N`."""
    parsed = numbers(column)
    if parsed.null_count() == column.null_count():
        return parsed
    rows = parsed.is_null().arg_true()
    parts = _normalised(texts(column.gather(rows))).str.extract_groups(_SEXAGESIMAL).struct.unnest()
    whole, minutes, seconds = (pl.col(name).cast(pl.Float64, strict=False) for name in "dms")
    negative = pl.concat_str("before", "minus", "after", ignore_nulls=True).str.contains("(?i)[-SW]")
    angle = (whole + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600) * (1 - 2 * negative.cast(pl.Int8))
    return parsed.scatter(rows, parts.select(angle).to_series())


def texts(column: pl.Series) -> pl.Series:
    """Convert a column to text. A whole float loses its `.0`, since pandas turns integers with gaps into floats."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype.is_nested():
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    return column.cast(pl.String)


def _normalised(text: pl.Series) -> pl.Series:
    """Respell numbers in ASCII with a decimal point. Marks between thousands go only if a decimal mark shows them."""
    text = text.str.strip_chars().str.replace_many(list("−－．，０１２３４５６７８９"), list("--.,0123456789"))
    if (grouped := text.str.contains(_GROUPED).fill_null(False)).any():
        bare = text.str.replace(r"[.,](\d+)$", ";$1").str.replace_all(r"[^-\d;]", "").str.replace(";", ".")
        text = bare.zip_with(grouped, text)
    return text.str.replace_all(",", ".", literal=True)
