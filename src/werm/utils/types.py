"""Constrained numeric types. As annotations of a `_target_`, they validate its config values."""

from typing import Annotated

from pydantic import Field

Proportion = Annotated[float, Field(ge=0, le=1)]
ProportionBelowOne = Annotated[float, Field(ge=0, lt=1)]
OpenProportion = Annotated[float, Field(gt=0, lt=1)]
FoldCount = Annotated[int, Field(ge=2, le=100)]
