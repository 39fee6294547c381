"""Packs the wheels and the device tests into one archive. Run it through scripts/bundle."""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

MOST_BYTES = 50_000_000
ROOT = Path(__file__).resolve().parents[1]
FROM_CHECKOUT = ["LICENSE", ".pytest.ini", "docs/*.md", "bench/*.py", "scripts/mpirun.sh", "tests/data"]
FROM_CHECKOUT += ["tests/system/*.py", "tests/system/cluster/test_devices*.py"]
EXAMPLES = "skerry/_program/share/skerry/"


def run(*command: str | Path) -> None:
    if subprocess.run(command).returncode != 0:
        sys.exit(f"error: this failed: {' '.join(map(str, command))}")


def download(wheels: Path) -> None:
    """For the oldest glibc that Skerry's own wheel runs on, and not for this machine's."""
    pip: list[str | Path] = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:"]
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(28, 16, -1)]
    run(
        *pip,
        *platforms,
        "--platform=manylinux2014_x86_64",
        "-d",
        wheels,
        "-r",
        ROOT / "scripts/bundled/requirements.txt",
    )
    # Its compiled form is six times as large, and only embeds a PDF's fonts faster.
    next(wheels.glob("fonttools-*")).unlink()
    run(*pip, "--platform=any", "-d", wheels, "fonttools")


def store_plainly(wheel: Path, target: Path) -> None:
    """xz packs them a quarter smaller than their own compression does. Their own tests are left out."""
    with zipfile.ZipFile(wheel) as packed, zipfile.ZipFile(target, "w") as plain:
        for entry in packed.infolist():
            if not re.match(r"(numpy|pandas|matplotlib|h5py|xarray)/(.*/)?tests/", entry.filename):
                plain.writestr(entry, packed.read(entry), zipfile.ZIP_STORED)


def copy_own_files(wheel: Path, bundle: Path) -> None:
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "scripts/bundled", bundle, ignore=no_caches)
    # The other test modules import packages that are not packed.
    on_gpu = [file for file in ROOT.glob("tests/system/*/test_*.py") if "mark.gpu" in file.read_text()]
    for path in [*on_gpu, *(path for pattern in FROM_CHECKOUT for path in ROOT.glob(pattern))]:
        (target := bundle / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, target)
    with zipfile.ZipFile(wheel) as packed:
        for name in packed.namelist():
            if re.match(rf"{EXAMPLES}(configs|data|examples)/.*[^/]$", name):
                (target := bundle / name.removeprefix(EXAMPLES)).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(packed.read(name))
            elif name.endswith(".dist-info/METADATA"):
                (bundle / "torch-version").write_bytes(re.findall(rb"torch==(.*\n)", packed.read(name))[0])
    commit = subprocess.run(
        ["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True
    ).stdout
    (bundle / "commit").write_bytes(commit or b"unknown\n")


def main(wheel: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle, fetched, archive = (Path(scratch, name) for name in ("skerry", "fetched", "skerry.tar.xz"))
        copy_own_files(wheel, bundle)
        download(fetched)
        (bundle / "wheels").mkdir()
        for file in [wheel, *fetched.iterdir()]:
            store_plainly(file, bundle / "wheels" / file.name)
        ownership = ["--owner=0", "--group=0", "--numeric-owner"]
        run(
            "tar",
            "-I",
            "xz --x86 --lzma2=preset=6",
            "--sort=name",
            *ownership,
            "-cf",
            archive,
            "-C",
            scratch,
            "skerry",
        )
        size = archive.stat().st_size
        if size > MOST_BYTES:
            sys.exit(f"error: the bundle has {size:,} bytes, and may have {MOST_BYTES:,} at most")
        shutil.move(archive, target)
    print(f"Wrote {target}: {size:,} bytes")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
