"""The scripts that set a machine up, and rules of the source tree that the build cannot see."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, skerry


@pytest.mark.parametrize("intact", [True, False])
def test_micromamba_is_fetched_and_checked_where_there_is_no_conda(intact):
    for folder in ["bin", "release"]:
        Path(folder).mkdir()
    for tool in ["bash", "chmod", "curl", "dirname", "mkdir", "mv", "sha256sum", "uname"]:
        Path("bin", tool).symlink_to(shutil.which(tool))
    name = "micromamba-linux-" + platform.machine().replace("x86_64", "64")
    Path("release", name).write_text("program" if intact else "progr")
    Path("release", name + ".sha256").write_text(hashlib.sha256(b"program").hexdigest())
    variables = {
        "PATH": str(Path("bin").resolve()),
        "SKERRY_CACHE": os.environ["SKERRY_CACHE"],
        "SKERRY_MICROMAMBA_RELEASE": Path("release").resolve().as_uri(),
    }
    script = ["bash", "-c", 'source "$0" && find_conda', ROOT / "scripts/conda.sh"]
    done = subprocess.run(script, env=variables, capture_output=True, text=True)
    assert (done.returncode == 0) == intact == os.access("cache/bin/micromamba", os.X_OK), done.stderr


def test_the_two_environments_differ_only_in_libtorch():
    cpu, cuda = (
        (ROOT / name).read_text().split("From here on")[1]
        for name in ["environment.yml", "environment-cuda.yml"]
    )
    assert cpu.splitlines()[1:] == cuda.splitlines()[1:]


@pytest.mark.parametrize(
    ("header", "folders"),
    [("mpi", {"comm", "start"}), ("hdf5", {"io"}), ("boost/program_options", {"app"})],
)
def test_each_library_stays_in_its_folder(header, folders):
    # In a conda environment all libraries share one include path, so CMake cannot hide them.
    sources = [*ROOT.glob("src/**/*.?pp"), *ROOT.glob("include/**/*.hpp")]
    users = {path.relative_to(ROOT).parts[1] for path in sources if f"#include <{header}" in path.read_text()}
    assert users == folders


def test_only_comm_sees_a_communicator():
    raw = re.compile(r'#include "comm/(communicator|transport)')
    assert {path.parent.name for path in ROOT.glob("src/**/*.?pp") if raw.search(path.read_text())} == {
        "comm"
    }


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_examples_are_copied_and_replace_no_file():
    Path("mine/configs").mkdir(parents=True)
    Path("mine/configs/ddp.ini").write_text("my own")
    assert "kept the 1 that it had" in skerry("examples", "mine").stdout
    assert Path("mine/configs/ddp.ini").read_text() == "my own"
    assert os.access("mine/jobs/skerry-job", os.X_OK)
    assert not [path for path in Path("mine").rglob("*") if path.is_symlink()]
    skerry("train", "configs/diloco.ini", "--dry-run", cwd="mine")
    assert "choose another folder" in skerry("examples", "mine/configs/ddp.ini", code=2).stderr


def test_the_page_of_options_has_a_shared_option_once():
    page = (ROOT / "docs/options.md").read_text()
    assert page.count("the most nodes whose changes may be bad | ") == 1
    assert re.search(r"^\| `lr` \| number \| 0.7; 0.3 for halos;", page, re.M)
