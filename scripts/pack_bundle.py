"""Gathers a build and what it needs of its conda environment into one archive. Run it through scripts/bundle.

The bundle is laid out like the environment, so conda's libraries find each other as they do there. It has its
own Python, because the host's may lack the shared library that the bridge embeds. Only torch is the host's.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

MOST_BYTES = 50_000_000
ROOT = Path(__file__).resolve().parents[1]
PREFIX = Path(sys.prefix)
STDLIB = Path(sysconfig.get_path("stdlib")).relative_to(PREFIX)
PACKAGES = STDLIB / "site-packages"

FROM_CHECKOUT = ["LICENSE", ".pytest.ini", "configs", "docs/*.md", "examples", "bench/*.py", "tests/data"]
FROM_CHECKOUT += ["data/sample.txt", "scripts/mpirun.sh"]
TEST_TOOLS = ["pytest", "pytest-xdist"]

# The files to take of each conda package. The libraries that those link to follow by themselves.
FROM_CONDA = {
    "openmpi": r"bin/(mpirun|mpiexec|ompi_info|prte|prted|prterun)$|etc/|lib/openmpi/|share/.*/help-",
    "libpmix": r"etc/|lib/pmix/|share/.*/help-",
    "ucx": r"lib/ucx/libuc[mt]_(cma|cuda)\.so\.\d+$",
    # Triton compiles its launchers against Python's headers.
    "python": rf"bin/python[\d.]*$|include/|{STDLIB}/",
}
UNUSED = re.compile(
    r"(^|/)(__pycache__|tests?|sample_data|idlelib|lib2to3|ensurepip|tkinter|turtledemo|pydoc_data)/"
    r"|/config-3[^/]*/|/_(test|tkinter)[^/]*\.so$|/backends/_tkagg|/_imagingtk|\.(a|pyi|pyx|pxd|c|cpp)$"
)


def run(*command: str | Path, cwd: Path | None = None, allowed: Iterable[int] = (0,)) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode not in allowed:
        sys.exit(f"{done.stdout}{done.stderr}error: this failed: {' '.join(map(str, command))}")
    return done.stdout


def files_in(path: Path) -> Iterator[Path]:
    """Follows links, since the build links to the checkout's Python modules."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path, followlinks=True):
        if Path(folder).name != "__pycache__":
            yield from (Path(folder, name) for name in names if Path(folder, name).exists())


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def conda_files(prefix: Path, patterns: dict[str, str]) -> Iterator[Path]:
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if wanted := patterns.get(package["name"]):
            yield from (Path(name) for name in package["files"] if re.match(wanted, name))


def python_package_files() -> Iterator[Path]:
    """Of the test tools, of the skerry package's dependencies, and of theirs in turn."""
    project = tomllib.loads((ROOT / "analysis/pyproject.toml").read_text())["project"]
    pending, seen = [*project["dependencies"], *TEST_TOOLS], set()
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        package = metadata.distribution(requirement.name)
        if package.name not in seen:
            seen.add(package.name)
            pending += package.requires or []
            yield from (PACKAGES / file for file in package.files or [] if ".." not in file.parts)


def test_files() -> Iterator[Path]:
    """The helpers, and the modules that test devices. The others import packages that are not packed."""
    none_selected = 5
    listing = run("pytest", "--collect-only", "-q", "-m", "gpu", cwd=ROOT, allowed=(0, none_selected))
    on_gpu = {ROOT / line.partition("::")[0] for line in listing.splitlines()}
    for file in files_in(ROOT / "tests/system"):
        if file in on_gpu or file.match("test_devices*.py") or not file.match("test_*.py"):
            yield file


def own_files(build: Path) -> dict[Path, Path]:
    """The source of each of Skerry's files, by its place in the bundle."""
    found: dict[Path, Path] = {}

    def add(base: Path, paths: Iterable[Path], under: Path = Path()) -> None:
        found.update({under / file.relative_to(base): file for path in paths for file in files_in(path)})

    # skerry-prepare needs a network and packages that are not packed.
    programs = [path for path in build.glob("bin/*") if not path.name.endswith(("-tests", "-prepare"))]
    add(build, [build / "lib", *programs])
    add(ROOT, [*(path for pattern in FROM_CHECKOUT for path in ROOT.glob(pattern)), *test_files()])
    add(ROOT / "analysis", [ROOT / "analysis/skerry"], under=PACKAGES)
    add(ROOT / "scripts", [ROOT / "scripts/bin"])
    add(ROOT / "scripts/bundled", [ROOT / "scripts/bundled"])
    found[PACKAGES / "sitecustomize.py"] = found.pop(Path("sitecustomize.py"))
    return found


def small_libraries(prefix: Path) -> dict[Path, Path]:
    packages = re.findall(r"- (\S+?)=", (ROOT / "scripts/bundle-libraries.yml").read_text())
    return {place: prefix / place for place in conda_files(prefix, dict.fromkeys(packages, "lib/"))}


def linked_libraries(binaries: list[Path], preferred: dict[Path, Path]) -> dict[Path, Path]:
    """The environment's libraries that these load. The host has the rest: glibc, torch and the driver."""
    readelf = run("gcc", "-print-prog-name=readelf").strip()
    found: dict[Path, Path] = {}
    while binaries:
        names = re.findall(r"\(NEEDED\).*\[(.*)\]", run(readelf, "--dynamic", *binaries))
        places = {Path("lib", name) for name in names} - found.keys()
        new = {place: preferred.get(place, PREFIX / place) for place in places if (PREFIX / place).exists()}
        found |= new
        binaries = list(new.values())
    return found


def copy_files(sources: dict[Path, Path], bundle: Path) -> None:
    """A file that has several names is copied once."""
    strip = run("gcc", "-print-prog-name=strip").strip()
    copies: dict[Path, Path] = {}
    for place, source in sorted(sources.items()):
        target = bundle / place
        target.parent.mkdir(parents=True, exist_ok=True)
        if (first := copies.setdefault(source.resolve(), target)) != target:
            target.symlink_to(os.path.relpath(first, target.parent))
        elif is_elf(source):
            run(strip, "--strip-unneeded", "-o", target, source)
        else:
            shutil.copy(source, target)


def point_at_own_libraries(binary: Path, bundle: Path) -> None:
    """Replaces the build's search path, which names this machine's folders."""
    libraries = os.path.relpath(bundle / "lib", binary.parent)
    script = bundle.parent / "rpath.cmake"
    script.write_text(f'file(RPATH_SET FILE [[{binary}]] NEW_RPATH "$ORIGIN/{libraries}")')
    run("cmake", "-P", script)


def gather(build: Path, small_builds: Path, bundle: Path) -> None:
    own = own_files(build)
    borrowed = [*conda_files(PREFIX, FROM_CONDA), *python_package_files()]
    sources = {place: PREFIX / place for place in borrowed if not UNUSED.search(str(place))} | own
    sources |= linked_libraries(list(filter(is_elf, sources.values())), small_libraries(small_builds))
    copy_files(sources, bundle)
    for place in own:
        if is_elf(bundle / place):
            point_at_own_libraries(bundle / place, bundle)
    (bundle / "torch-version").write_text(metadata.version("torch") + "\n")
    version = run("git", "describe", "--always", "--dirty", cwd=ROOT, allowed=(0, 128))
    (bundle / "commit").write_text(version or "unknown\n")


def compress(bundle: Path, archive: Path) -> None:
    # Higher presets take twice as long and save little.
    program = "xz --x86 --lzma2=preset=4"
    ownership = ["--owner=0", "--group=0", "--numeric-owner"]
    run("tar", "-I", program, "--sort=name", *ownership, "-cf", archive, "-C", bundle.parent, bundle.name)


def try_out(bundle: Path) -> None:
    """Fails where a library or a module was left out."""
    run(bundle / "env", "mpirun", "-np", "2", "skerry", "--version")
    run(bundle / "env", "skerry-results", "--help")
    run(bundle / "env", "pytest", "--collect-only", "-q", cwd=bundle)


def main(build: Path, small_builds: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle, archive = Path(scratch, "skerry"), Path(scratch, "skerry.tar.xz")
        gather(build, small_builds, bundle)
        compress(bundle, archive)
        size = archive.stat().st_size
        if size > MOST_BYTES:
            sys.exit(f"error: the bundle has {size:,} bytes, and may have {MOST_BYTES:,} at most")
        try_out(bundle)
        shutil.move(archive, target)
    print(f"Wrote {target}: {size:,} bytes")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
