"""Standalone modules of generated functions."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from symgeo.errors import SymgeoError
from symgeo.export.functions import Function, JaxText, NumbaText, NumpyText
from symgeo.export.names import docstring
from symgeo.program.functions import SPECIAL

TARGETS = {"numpy": NumpyText, "jax": JaxText, "numba": NumbaText}

_PACK = '''def _pack(entries, batch, shape):
    """Entries in row-major order, constant or not, as one array."""
    columns = [jnp.broadcast_to(jnp.asarray(entry, dtype=float), batch) for entry in entries]
    return jnp.stack(columns, axis=-1).reshape((*batch, *shape))'''
_WHERE = """@numba.njit
def _where(condition, yes, no):
    return yes if condition else no"""


def _preamble(target: str, used: set[str]) -> list[str]:
    """The imports, then the helpers."""
    special = [name for name in SPECIAL if name in used]
    if target == "jax":
        return [
            "import jax\n" * bool(special or "stop_gradient" in used) + "import jax.numpy as jnp",
            _PACK,
        ]
    imports = "import math\n\n" * bool(special) + "import numba\n" * (target == "numba")
    imports += "import numpy as np"
    if target == "numba":
        return [imports] + [_WHERE] * ("where" in used)
    helpers = "".join(f"\n_{name} = np.vectorize(math.{name}, otypes=[float])" for name in special)
    return [imports + "\n" * bool(special) + helpers]


def module_text(functions: Sequence[Function], target: str, opening: Sequence[str] = ()) -> str:
    texts = [TARGETS[target](function) for function in functions]
    used = {name for text in texts for name in text.listing.names}
    blocks = _preamble(target, used) + ["\n".join(text.lines()) for text in texts]
    heading = "\n".join([*docstring(opening), "", ""]) if opening else ""
    return heading + "\n\n\n".join(blocks) + "\n"


def publish(path: Any, text: str) -> Path:
    """Write a file by atomic rename, so that a failure leaves an earlier one as it was."""
    if not isinstance(path, (str, os.PathLike)):
        raise SymgeoError(f"path must be a file name, such as 'torus.py', not {path!r}.")
    try:
        final = Path(path).resolve()
        if final.exists() and not final.is_file():
            raise OSError("it is not a plain file")
        draft = final.with_name(f".symgeo-{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(text.encode())
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SymgeoError(f"cannot write {path}: {cause}. Choose another path.") from None
    return Path(path)
