"""The disk cache. It is disposable: a damaged or unwritable one counts as absent."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import sympy

_GENERATING_FOLDERS = ("program", "geometry", "recipes", "backends", "kernels")


def digest(content: str | bytes) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:32]


def directory() -> Path:
    return Path(os.environ.get("SYMGEO_CACHE_DIR") or platformdirs.user_cache_dir("symgeo"))


@functools.cache
def generator_version() -> str:
    package = Path(__file__).parent.parent
    files = sorted(path for name in _GENERATING_FOLDERS for path in (package / name).rglob("*.py"))
    return digest(b"".join(map(Path.read_bytes, files))) + sympy.__version__ + np.__version__


def _publish(path: Path, data: bytes) -> None:
    """Write by atomic rename, so that no reader sees half a file."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("wb", dir=path.parent, suffix=".tmp", delete=False) as out:
            out.write(data)
        os.replace(out.name, path)


def _path(folder: str, key: str) -> Path:
    return directory() / folder / digest(generator_version() + key)


def holds(folder: str, key: str) -> bool:
    return os.path.exists(_path(folder, key))


def remember_bytes(folder: str, key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, made and stored if they are missing or damaged."""
    path = _path(folder, key)

    def checksum(data: bytes) -> bytes:
        return digest(path.name.encode() + data).encode()

    with contextlib.suppress(OSError):
        stated, _, data = path.read_bytes().partition(b"\n")
        if stated == checksum(data):
            return data
    data = make()
    _publish(path, checksum(data) + b"\n" + data)
    return data


def remember(key: str, derive: Callable[[], Any]) -> Any:
    """The JSON value stored under `key`, derived and stored if it is missing."""
    return json.loads(remember_bytes("facts", key, lambda: json.dumps(derive()).encode()))
