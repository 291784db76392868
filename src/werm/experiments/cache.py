"""Cache the objects that runs share, keyed by the config groups that determine them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from werm.utils.config import Config


def compute_config_key(config: Config, groups: Sequence[str]) -> str:
    """Return a key that is equal for configs that agree in `groups`."""
    return repr([config[group] for group in groups])


class StageCache:
    """The results of pipeline stages, by stage name and key."""

    def __init__(self) -> None:
        self._stages: dict[str, dict[Hashable, Any]] = {}

    def find(self, stage: str, key: Hashable) -> Any:
        """Return the cached result, or None."""
        return self._stages.get(stage, {}).get(key)

    def get_or_build[T](self, stage: str, key: Hashable, build: Callable[[], T]) -> T:
        """Return the cached result. On a miss, call `build` and cache its result."""
        results = self._stages.setdefault(stage, {})
        if key not in results:
            results[key] = build()
        return results[key]

    def get_or_replace[T](self, stage: str, key: Hashable, build: Callable[[], T]) -> T:
        """Like `get_or_build`, for large results: a miss first evicts the stage's other result."""
        if key not in self._stages.get(stage, {}):
            self._stages.pop(stage, None)
        return self.get_or_build(stage, key, build)
