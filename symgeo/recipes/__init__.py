"""Recipes: each one builds a named program from a process's symbolic geometry."""

import importlib
import pkgutil

from symgeo.recipes.registry import build

# Importing a module registers its recipes.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["build"]
