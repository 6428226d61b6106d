"""Lazy exports: a package's submodules are imported on first use."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def build_lazy_getattr(package: str, names_by_module: Mapping[str, str]) -> Callable[[str], Any]:
    """Return the `__getattr__` of `package`, which raises AttributeError for an unknown name.

    `names_by_module` maps each submodule to the names that it exports, separated by spaces.
    """
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return get_attribute
