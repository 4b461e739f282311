"""How raw data becomes a network's inputs, and how its outputs become labels or values.

A dataset and every model trained on it hold the same transform, so prediction cannot drift
from training.
"""

from typing import Annotated, Literal

from pydantic import Field

from stepwell.storage.records.base import Part

Label = bool | int | float | str
DatePart = Literal["time", "month", "weekday", "hour"]
Reason = Literal["dropped", "id", "group", "split", "weight", "text", "constant", "empty"]


class Scale(Part):
    """A number becomes asinh((value - median) / spread), and a blank becomes 0."""

    median: float
    spread: float
    quantiles: list[float]  # evenly spaced, from the least training value to the greatest
    cuts: list[float]  # where a network's bins may end


class Numeric(Part):
    kind: Literal["numeric"] = "numeric"
    name: str
    scale: Scale
    flag_missing: bool


class Datetime(Part):
    kind: Literal["datetime"] = "datetime"
    name: str
    pattern: str
    parts: dict[DatePart, Scale]
    flag_missing: bool


class Categorical(Part):
    """One flag for each level. Any other value sets none."""

    kind: Literal["categorical"] = "categorical"
    name: str
    levels: list[str]
    flag_missing: bool


class Ignored(Part):
    kind: Literal["ignored"] = "ignored"
    name: str
    reason: Reason


Feature = Numeric | Datetime | Categorical
Column = Annotated[Feature | Ignored, Field(discriminator="kind")]


class Dialect(Part):
    """How a table's file is written. None means not known."""

    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    columns: list[str] | None = None  # of a file with no header, in order and with the targets


class Spelling(Part):
    """What was found out about how some columns' cells are written, by the column's name."""

    units: dict[str, str] = Field(default_factory=dict)  # taken off its numbers
    dates: dict[str, str] = Field(default_factory=dict)  # the pattern, for the rows' keys
    placeholders: dict[str, list[str]] = Field(default_factory=dict)  # such as 999, for a blank


class TableInputs(Part):
    """A row is encoded as every scaled number, then every flag, each in column order."""

    kind: Literal["table"] = "table"
    columns: list[Column]
    missing: list[str]
    dialect: Dialect
    spelling: Spelling | None = None  # None reads cells literally: BATH is no Bath, (12) no number
    array: str | None = None  # the matrix that had the columns x0, x1 and so on

    @property
    def features(self) -> list[Feature]:
        return [column for column in self.columns if not isinstance(column, Ignored)]

    @property
    def ids(self) -> list[str]:
        ignored = (column for column in self.columns if isinstance(column, Ignored))
        return [column.name for column in ignored if column.reason == "id"]

    @property
    def scales(self) -> dict[tuple[str, DatePart | None], Scale]:
        scales: dict[tuple[str, DatePart | None], Scale] = {}
        for column in self.columns:
            if isinstance(column, Numeric):
                scales[column.name, None] = column.scale
            elif isinstance(column, Datetime):
                scales |= {(column.name, part): scale for part, scale in column.parts.items()}
        return scales

    @property
    def widths(self) -> list[int]:
        """How many flags each column has, of those that have any."""
        levels = (len(c.levels) if isinstance(c, Categorical) else 0 for c in self.features)
        widths = (n + c.flag_missing for n, c in zip(levels, self.features, strict=True))
        return [width for width in widths if width]

    @property
    def names(self) -> list[str]:
        """What each input is, for people who read the shards."""
        names = [f"{name}.{part}" if part else name for name, part in self.scales]
        for column in self.features:
            if isinstance(column, Categorical):
                names += [f"{column.name}={level}" for level in column.levels]
            if column.flag_missing:
                names.append(f"{column.name} is missing")
        return names


class ImageInputs(Part):
    """Upright, cropped to the central square and resized. Mean and std are on a scale of 0 to 1."""

    kind: Literal["images"] = "images"
    size: int
    mean: list[float]
    std: list[float]
    levels: tuple[float, float] | None = None  # black and white, in greys of over 8 bits
    column: str | None = None  # of a table of paths, or the array, that had the pictures

    @property
    def channels(self) -> int:
        return len(self.mean)


class Classes(Part):
    task: Literal["classification"] = "classification"
    column: str | None  # None for class folders
    labels: list[Label]


class Values(Part):
    """A network predicts (value - mean) / std for each column."""

    task: Literal["regression"] = "regression"
    columns: list[str]
    mean: list[float]
    std: list[float]


class Transform(Part):
    inputs: Annotated[TableInputs | ImageInputs, Field(discriminator="kind")]
    target: Annotated[Classes | Values, Field(discriminator="task")]

    @property
    def target_names(self) -> list[str]:
        """Class folders have none."""
        named = [self.target.column] if isinstance(self.target, Classes) else self.target.columns
        return [name for name in named if name is not None]

    @property
    def outputs(self) -> int:
        return len(self.target.labels if isinstance(self.target, Classes) else self.target.columns)
