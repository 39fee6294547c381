"""Run by the host's Python. Prints a .pth file that lends its packages, if it suits the bundle's wheel.

It does not import torch, which takes seconds.
"""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

BUNDLE = Path(__file__).resolve().parents[1]


def main() -> None:
    python = "3." + re.findall(r"-cp3(\d+)-", next(BUNDLE.glob("wheels/skerry-*.whl")).name)[0]
    torch = (BUNDLE / "torch-version").read_text().strip()
    advice = f"; set SKERRY_HOST_PYTHON to a Python {python} with PyPI's torch {torch}"

    own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if own_python != python:
        sys.exit(f"error: {sys.executable} is Python {own_python}{advice}")
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"error: {sys.executable} has no torch{advice}")
    own_torch = run_path(str(Path(spec.origin).with_name("version.py")))["__version__"]
    if own_torch.partition("+")[0] != torch:
        sys.exit(f"error: {sys.executable} has torch {own_torch}{advice}")

    standard = Path(os.__file__).parent
    for path in map(Path, sys.path[1:]):
        if path.is_dir() and path not in (standard, standard / "lib-dynload"):
            print(f"import site; site.addsitedir({str(path.resolve())!a})")


if __name__ == "__main__":
    main()
