"""Atomic downloads, with a timeout, retries and mirrors."""

import hashlib
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock
from tqdm import tqdm

from werm.errors import MissingDataError

# The delay in seconds before each pass over the mirrors.
_RETRY_DELAYS = (0, 1, 4)
_CHUNK_BYTES = 2**16


class DownloadError(Exception):
    """Every mirror failed. The message gives the last error of each."""


def download_file(
    urls: Sequence[str], path: Path, is_valid: Callable[[Path], bool], timeout: float = 30.0
) -> None:
    """Download the first valid copy among `urls` to `path`. Concurrent callers must hold a lock.

    Args:
        is_valid: verifies a downloaded file, such as by its checksum.
        timeout: in seconds, for the connection and for each read, and not for the whole transfer.

    Raises:
        DownloadError: if every attempt fails.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    errors: dict[str, str] = {}
    remaining = list(urls)
    try:
        for delay in _RETRY_DELAYS:
            time.sleep(delay if remaining else 0)
            for url in list(remaining):
                try:
                    _transfer_file(url, temporary_path, timeout)
                except (OSError, HTTPException) as error:
                    errors[url] = str(error) or type(error).__name__
                    # Other than a timeout or a rate limit, a client error is permanent.
                    code = error.code if isinstance(error, HTTPError) else 0
                    if 400 <= code < 500 and code not in (408, 429):
                        remaining.remove(url)
                    continue
                if is_valid(temporary_path):
                    temporary_path.replace(path)
                    return
                errors[url] = "the content does not match its checksum"
    finally:
        temporary_path.unlink(missing_ok=True)
    raise DownloadError("; ".join(f"{url}: {error}" for url, error in errors.items()))


def download_dataset(name: str, data_dir: Path, subdirectory: str) -> None:
    """Create the files of `torchvision.datasets.<name>` in `data_dir/subdirectory`, if it is empty.

    The directory appears only when it is complete, and of several processes one downloads.
    """
    target = data_dir / subdirectory
    if _has_files(target):
        return
    from torchvision import datasets  # takes a second, so only when there is work for it

    data_dir.mkdir(parents=True, exist_ok=True)
    staging_directory = data_dir / f".{name}.partial"
    with FileLock(data_dir / f".{name}.lock"):
        if _has_files(target):
            return
        shutil.rmtree(staging_directory, ignore_errors=True)
        try:
            for urls, file, md5 in _list_archives(getattr(datasets, name), subdirectory):
                path = staging_directory / file
                download_file(urls, path, partial(_has_md5, expected=md5))
                datasets.utils.extract_archive(path)
            target.parent.mkdir(exist_ok=True)
            (staging_directory / subdirectory).replace(target)
        except DownloadError as error:
            raise MissingDataError(
                f"{name} is not in {target}, and could not be downloaded ({error}). Run again "
                f"with a network, or copy the directory {subdirectory} of torchvision's download "
                "there, or give its path as dataset.path."
            ) from error
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _list_archives(dataset_class: Any, subdirectory: str) -> list[tuple[list[str], str, str]]:
    """Return the URLs, the relative path and the MD5 of each archive of a torchvision data set."""
    if not hasattr(dataset_class, "mirrors"):
        return [([dataset_class.url], dataset_class.filename, dataset_class.tgz_md5)]
    return [
        ([mirror + file for mirror in dataset_class.mirrors], f"{subdirectory}/{file}", md5)
        for file, md5 in dataset_class.resources
    ]


def _transfer_file(url: str, path: Path, timeout: float) -> None:
    request = Request(url, headers={"User-Agent": "werm"})
    with urlopen(request, timeout=timeout) as response, path.open("wb") as file:
        name, size = url.rpartition("/")[2], int(response.headers.get("Content-Length", 0))
        with tqdm.wrapattr(file, "write", size or None, desc=name, delay=2) as output:
            shutil.copyfileobj(response, output, _CHUNK_BYTES)
        # A read of a given size raises nothing if the connection closes before Content-Length.
        if file.tell() < size:
            raise ConnectionError(f"the connection closed after {file.tell():,} of {size:,} bytes")


def _has_md5(path: Path, expected: str) -> bool:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False))
    return digest.hexdigest() == expected


def _has_files(directory: Path) -> bool:
    return directory.is_dir() and any(directory.iterdir())
