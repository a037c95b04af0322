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

import platformdirs
import sympy

_GENERATING_FOLDERS = ("program", "geometry", "recipes", "backends", "kernels")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def directory() -> Path:
    return Path(os.environ.get("SYMGEO_CACHE_DIR") or platformdirs.user_cache_dir("symgeo"))


@functools.cache
def _generator_version() -> str:
    package = Path(__file__).parent.parent
    files = sorted(path for name in _GENERATING_FOLDERS for path in (package / name).glob("*.py"))
    return digest(sympy.__version__ + "".join(path.read_text("utf-8") for path in files))


def read(path: Path) -> str | None:
    try:
        return path.read_text("utf-8")
    except (OSError, UnicodeError):
        return None


def write(path: Path, text: str) -> bool:
    """Publish a file by atomic rename, so that no reader sees half of it."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("wb", dir=path.parent, suffix=".tmp", delete=False) as out:
            out.write(text.encode())
        os.replace(out.name, path)
        return True
    return False


def remember(key: str, derive: Callable[[], Any]) -> Any:
    """The JSON value stored under `key`, derived and stored if it is missing."""
    path = directory() / "programs" / f"{digest(_generator_version() + key)}.json"
    checksum, _, text = (read(path) or "").partition("\n")
    if checksum != digest(text):
        text = json.dumps(derive())
        write(path, f"{digest(text)}\n{text}")
    return json.loads(text)
