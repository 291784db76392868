"""A fitted blend, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from werm.blend.members import Linear, Member, Network, SparseLinear, Trees

# By name in the stored format.
_MEMBER_TYPES: dict[str, type[Member]] = {
    "network": Network,
    "boosting": Trees,
    "forest": Trees,
    "linear": Linear,
    "sparse_linear": SparseLinear,
}


@dataclass(frozen=True)
class Blend:
    """The calibrated, weighted sum of several members' scores.

    Attributes:
        members: The fitted members, by name.
        weights: Each member's proportion of the blend, on standardised scores. They sum to 1.
        scales: The factor on each member's raw scores, which includes its weight and the slope of
            the calibration.
        shift: The intercepts of the calibration, shape (outputs,).
    """

    members: dict[str, Member]
    weights: dict[str, float]
    scales: dict[str, float]
    shift: np.ndarray

    def __call__(
        self, features: np.ndarray, sparse: Any = None, fold: int | None = None
    ) -> np.ndarray:
        """Compute calibrated scores.

        Args:
            features: The dense rows, as float32 of shape (rows, width).
            sparse: Their sparse block (rows, terms), if the blend was fitted with one.
            fold: The index of the fold whose models are used. None averages all folds.

        Returns:
            Shape (rows, outputs): log-odds or a real target for one output, and otherwise logits.
        """
        scores = np.tile(self.shift, (len(features), 1))
        for name, member in self.members.items():
            selected = member if fold is None else member.folds[fold]
            scores += self.scales[name] * selected(features, sparse)
        return scores

    @property
    def fold_count(self) -> int:
        """The number of folds that a prediction averages."""
        return len(next(iter(self.members.values())).folds)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form: contiguous numeric arrays, with keys such as `forest.values`."""
        arrays = {"shift": self.shift}
        for name, member in self.members.items():
            factors = np.array([self.weights[name], self.scales[name]])
            for key, array in (member.get_arrays() | {"factors": factors}).items():
                arrays[f"{name}.{key}"] = np.ascontiguousarray(array)
        return arrays

    @classmethod
    def from_network(cls, network: Network, scale: float, shift: np.ndarray) -> Self:
        """Return the network alone, calibrated with `scale` and `shift` (outputs,)."""
        return cls({"network": network}, {"network": 1.0}, {"network": float(scale)}, shift)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Restore a blend from the result of `to_arrays`.

        Raises:
            KeyError: If an array is missing.
            ValueError: If there is no member, or an unknown one.
        """
        stored_names = {key.partition(".")[0] for key in arrays} - {"shift"}
        if not stored_names or not stored_names <= _MEMBER_TYPES.keys():
            raise ValueError(f"the blend has the members {sorted(stored_names)}")
        members, weights, scales = {}, {}, {}
        for name, member_type in _MEMBER_TYPES.items():
            if name in stored_names:
                keys = [f"{name}.{field.name}" for field in fields(member_type)]
                members[name] = member_type(*(arrays[key] for key in keys))
                weights[name], scales[name] = arrays[f"{name}.factors"].tolist()
        return cls(members, weights, scales, arrays["shift"])
