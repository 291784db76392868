"""Atomic file writes and content fingerprints."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash


def write_atomic(path: Path, content: bytes | str | Iterable[bytes]) -> None:
    """Write a file atomically: a kill or a full disk leaves either the old or the new content.

    Concurrent writers of one path must hold a lock. They share the temporary file's name, so that
    the next write reclaims the file of a killed process.

    Args:
        path: the destination. Missing parent directories are created.
        content: bytes, text to encode as UTF-8, or an iterable of chunks.
    """
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        # The error of a failed write, unlike that of a failed open, has no file name.
        raise OSError(error.errno, error.strerror, error.filename or str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_fingerprint(*parts: object) -> str:
    """Hash NumPy arrays, bytes and JSON-serialisable values, in order, to 16 hex digits."""
    digest = xxhash.xxh3_64()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        elif isinstance(part, bytes):
            digest.update(f"{len(part)} bytes".encode() + part)
        else:
            digest.update(json.dumps([part], sort_keys=True).encode())
    return digest.hexdigest()
