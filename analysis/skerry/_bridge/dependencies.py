"""Finds the files that the user's code depends on, so that a change to one of them is noticed."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MOST_FILES = 1000
SYSTEM_FOLDERS = ["/dev", "/etc", "/proc", "/sys", "/usr", sys.prefix, sys.base_prefix]

_read_by: dict[
    tuple[str, str], set[Path]
] = {}  # by the user's file, and its function or "" for its top level
_watchers: list[set[Path]] = []
_written: set[Path] = set()


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watchers and isinstance(arguments[0], str | bytes | os.PathLike):
        # np.memmap opens its file for writing too, so only making or emptying a file counts as writing it.
        is_output = arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        (_written if is_output else _watchers[-1]).add(Path(os.fsdecode(arguments[0])).absolute())


sys.addaudithook(_on_audit_event)


@contextmanager
def watching(path: str, function: str = "") -> Iterator[None]:
    """Notes the files that Python opens meanwhile."""
    _watchers.append(set())
    try:
        yield
    finally:
        _read_by[path, function] = _watchers.pop()


def _is_users_data(file: Path, folder: Path) -> bool:
    """Hidden folders hold caches, which change by themselves."""
    is_near = file.is_relative_to(folder)
    parts = file.relative_to(folder).parts if is_near else file.parts
    return (
        file.suffix not in (".py", ".pyc")
        and not any(part.startswith(".") or part in ("site-packages", "dist-packages") for part in parts)
        and (is_near or not any(map(file.is_relative_to, SYSTEM_FOLDERS)))
        and file not in _written
        and file.is_file()
    )


def _home(module: str, folder: Path) -> Path:
    """The folder that an import starts from: `folder`, unless Python found the user's code elsewhere."""
    top = module.partition(".")[0]
    if top in ("skerry", "skerry_plugin") or (folder / top).exists() or (folder / f"{top}.py").exists():
        return folder
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return folder
    home = Path(next(iter(spec.submodule_search_locations or [spec.origin]))).parent.resolve()
    is_installed = any(map(home.is_relative_to, SYSTEM_FOLDERS)) or any(home.glob("*.dist-info"))
    return folder if is_installed else home


def _imports(file: Path, folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each name that a file imports, as a folder and the parts of a path below it."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:
        return  # the run has not imported it, or it would have failed by now
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((_home(alias.name, folder), alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            start = file.joinpath(*[".."] * node.level).resolve() if node.level else _home(module, folder)
            yield from ((start, [*module.split("."), alias.name]) for alias in node.names)


def _own_modules(entry: Path) -> set[Path]:
    """They come from the source, since Python runs a module once however many files import it."""
    found, pending = {entry}, [entry]
    while pending:
        for start, parts in _imports(pending.pop(), entry.parent):
            packages = {start.joinpath(*parts[: count + 1]) for count in range(len(parts))}
            sources = [file for part in packages for file in (part / "__init__.py", Path(f"{part}.py"))]
            new = {file for file in sources if file.is_file()} - found
            found |= new
            pending += new
    return found - {entry}


def files_used_by(path: str, function: str) -> list[bytes]:
    """The user's modules that a file imports, and the files that it and its function have read."""
    entry = Path(path)
    read = _read_by.get((path, ""), set()) | _read_by.get((path, function), set())
    data = sorted(file for file in map(Path.resolve, read) if _is_users_data(file, entry.parent))
    return [os.fsencode(file) for file in [*sorted(_own_modules(entry)), *data[:MOST_FILES]]]
