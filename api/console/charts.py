"""The scale of a chart. templates/charts.html draws it."""

import math
from collections.abc import Iterable

_SECONDS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)


def half_of_axis(values: Iterable[float | None], *, seconds: bool = False) -> float:
    """A round number whose double is at least every value, for the grid line in the middle."""
    half = max(max(filter(None, values), default=0) / 2, 0.0005 if seconds else 1)
    if seconds and half > 10:
        return next((step for step in _SECONDS if step >= half), math.ceil(half / 86_400) * 86_400)
    unit: float = 10 ** math.floor(math.log10(half))
    return math.ceil(half / unit) * unit
