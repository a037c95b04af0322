"""Values that are looked up by a parameter's symbol or by its name."""

from __future__ import annotations

from typing import Any


def _name(key: Any) -> Any:
    return getattr(key, "name", key)


class ByParameter(dict[Any, Any]):
    """A dict whose keys are symbols or names. Either looks an entry up."""

    def _key(self, key: Any) -> Any:
        return next((own for own in self if _name(own) == _name(key)), key)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._key(key), default)
