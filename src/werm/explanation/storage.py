"""The file in a run's directory that holds its explanations, as `explain_run` builds them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from werm.errors import RESTORE_RUN_HINT, WermError
from werm.utils.io import write_atomic

EXPLANATION_FILE = "explanation.json"


def write_explanation(directory: Path, content: dict[str, Any]) -> None:
    """Write `content`, whose arrays become lists."""
    write_atomic(directory / EXPLANATION_FILE, json.dumps(content, default=np.ndarray.tolist))


def read_explanation(directory: Path) -> dict[str, Any] | None:
    """Return the stored content, or None if the run has no explanations."""
    if not (path := directory / EXPLANATION_FILE).exists():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise WermError(f"{path} is damaged ({error}). {RESTORE_RUN_HINT}") from None
