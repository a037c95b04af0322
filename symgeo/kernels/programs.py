"""A model's programs, derived when first asked for, and kept in memory and on disk."""

from __future__ import annotations

import threading
from typing import Any

from symgeo import recipes
from symgeo.backends import cache
from symgeo.backends.kernel import Executable, executable
from symgeo.geometry.declarations import Model, fingerprint
from symgeo.geometry.dynamics import CurvatureSurvey
from symgeo.program.program import Program

_deriving = threading.RLock()


class Programs:
    """Pickles with the programs that it holds, so that a worker need not derive them again."""

    def __init__(self, model: Model, survey: CurvatureSurvey) -> None:
        self.model, self._survey = model, survey
        self._key = cache.digest(survey.__name__ + fingerprint(model, model))
        self._loaded: dict[tuple[Any, ...], Executable] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": dict(self._loaded)}

    def get(self, name: str, *options: Any) -> Executable:
        request = (name, *options)
        if request not in self._loaded:
            with _deriving:
                data = cache.remember(
                    self._key + fingerprint(self.model, request),
                    lambda: recipes.build(self.model, name, options, self._survey).to_data(),
                )
                self._loaded[request] = executable(Program.from_data(data))
        return self._loaded[request]
