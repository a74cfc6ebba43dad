"""The components that select from readings, and estimate from them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from dense.graph.component import Aggregate, Answers, Reading, Transform


def _by_new_name(fields: Any) -> Any:
    names = [fields] if isinstance(fields, str) else fields
    return {str(name): name for name in names} if isinstance(names, list) else fields


class Project(Transform):
    """Keeps some of each reading's fields, under the same names or new ones."""

    fields: Annotated[dict[str, str], BeforeValidator(_by_new_name)] = Field(
        min_length=1, description="A list of fields, or a mapping from new names to fields"
    )

    def apply(self, reading: Reading) -> Reading:
        return {name: reading[field] for name, field in self.fields.items() if field in reading}


class WeightedAggregate(Aggregate):
    """Estimates what asking every member of an event would have given, with a 95% interval."""

    statistic: Literal["mean", "energy_mean", "quantile", "share"] = "mean"
    quantile: float | None = Field(None, ge=0, le=1, description="For quantile: which one; the median if absent")
    above: float | None = Field(None, description="For share: the value that a device must exceed; 0 if absent")

    @model_validator(mode="after")
    def _fits_statistic(self) -> "WeightedAggregate":
        for setting, statistic in (("quantile", "quantile"), ("above", "share")):
            if getattr(self, setting) is not None and self.statistic != statistic:
                raise ValueError(f"{setting} has no effect on the {self.statistic}. Add `statistic: {statistic}`.")
        return self

    def estimate(self, answers: Answers) -> dict[str, Any]:
        from dense.sampling.design import parse_method
        from dense.sampling.estimates import estimate

        found = estimate(
            self.statistic,
            values=answers.values,
            weights=answers.weights,
            lat=answers.lat,
            lon=answers.lon,
            quantile=0.5 if self.quantile is None else self.quantile,
            above=self.above or 0.0,
            method=parse_method(answers.method),
        )
        assert found is not None
        return {"value": found.value, "low": found.low, "high": found.high, "faulty": found.faulty}
