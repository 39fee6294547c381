"""Lets the user's files import their neighbours, also where two folders use the same module names."""

import sys
from pathlib import Path
from types import ModuleType

# For each folder that was entered, those of its modules that have made way for another folder's.
_set_aside: dict[Path, dict[str, ModuleType]] = {}


def _home(folder: Path, name: str) -> Path:
    top = folder / name.partition(".")[0]
    return top if top.is_dir() else top.with_name(f"{top.name}.py")


def enter_folder(folder: Path) -> None:
    """From now on, an import finds this folder's module before that of a folder entered earlier."""
    own = _set_aside.setdefault(folder, {})
    for other in _set_aside.keys() - {folder}:
        for name in [name for name in sys.modules if _home(folder, name).exists()]:
            module = sys.modules[name]
            places = [*getattr(module, "__path__", []), getattr(module, "__file__", None) or ""]
            if any(Path(place).is_relative_to(_home(other, name)) for place in places):
                _set_aside[other][name] = sys.modules.pop(name)
    sys.modules.update(own)
    own.clear()
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
