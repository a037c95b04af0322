"""The disk cache. It is disposable: a damaged or unwritable one counts as absent."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import uuid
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
    files = sorted(file for name in _GENERATING_FOLDERS for file in (package / name).rglob("*.py"))
    return digest(b"".join(map(Path.read_bytes, files))) + sympy.__version__ + np.__version__


def path(folder: str, key: str) -> Path:
    return directory() / folder / digest(generator_version() + key)


def read_bytes(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def read(file: Path) -> str | None:
    try:
        return file.read_text("utf-8")
    except (OSError, UnicodeError):
        return None


def write(file: Path, data: bytes) -> bool:
    """Publish a file by atomic rename, so that no reader sees half of it."""
    draft = file.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600)
        draft.write_bytes(data)
        os.replace(draft, file)
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return True


def remember_bytes(folder: str, key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, made and stored if they are missing or damaged."""
    file = path(folder, key)

    def checksum(data: bytes) -> bytes:
        return digest(file.name.encode() + data).encode()

    stated, _, data = (read_bytes(file) or b"").partition(b"\n")
    if stated != checksum(data):
        data = make()
        write(file, checksum(data) + b"\n" + data)
    return data


def remember(key: str, derive: Callable[[], Any]) -> Any:
    """The JSON value stored under `key`, derived and stored if it is missing."""
    return json.loads(remember_bytes("facts", key, lambda: json.dumps(derive()).encode()))
