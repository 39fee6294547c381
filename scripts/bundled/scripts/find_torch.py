"""Run by the host's Python. Prints the folder of torch's libraries, and then the folders of its packages.

It does not import torch, which takes seconds.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

BUNDLE = Path(__file__).resolve().parents[1]


def main() -> None:
    python = next(BUNDLE.glob("lib/python3.*")).name[len("python") :]
    torch = (BUNDLE / "torch-version").read_text().strip()
    advice = f"; set SKERRY_HOST_PYTHON to a Python {python} with PyPI's torch {torch}"

    own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if own_python != python:
        sys.exit(f"error: {sys.executable} is Python {own_python}{advice}")
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"error: {sys.executable} has no torch{advice}")
    folder = Path(spec.origin).parent
    # LibTorch's C++ interface changes between releases.
    own_torch = run_path(str(folder / "version.py"))["__version__"]
    if own_torch.partition("+")[0] != torch.partition("+")[0]:
        sys.exit(f"error: {sys.executable} has torch {own_torch}{advice}")
    if not (folder / "lib/libtorch_cuda.so").exists():
        sys.exit(f"error: {sys.executable} has torch {own_torch}, which was built without CUDA{advice}")

    standard = Path(os.__file__).parent
    not_packages = (standard, standard / "lib-dynload", Path(__file__).resolve().parent)
    print(folder / "lib")
    print(
        os.pathsep.join(
            str(path) for path in map(Path, sys.path) if path.is_dir() and path not in not_packages
        )
    )


if __name__ == "__main__":
    main()
