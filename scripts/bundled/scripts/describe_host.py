"""Prints what a reader of the report needs to know of the host. Fails if it has no GPU."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import torch

BUNDLE = Path(__file__).resolve().parents[1]


def main() -> int:
    print(f"Skerry at commit {(BUNDLE / 'commit').read_text().strip()}")
    print(f"{platform.node()}: {platform.platform()}, {len(os.sched_getaffinity(0))} cores")
    print(f"torch {torch.__version__} in {Path(torch.__file__).parent}")
    print(f"C compiler, for torch.compile: {shutil.which('gcc') or shutil.which('clang') or 'none'}")
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi"])
    print(f"GPUs: {torch.cuda.device_count()}")
    return 0 if torch.cuda.is_available() else 1


if __name__ == "__main__":
    sys.exit(main())
