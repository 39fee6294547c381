"""The Python package as users get it: installed by pip, and in the notebooks."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from harness import LIBRARIES, ROOT, call, skerry, train, words
from skerry import load

OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
SMALL = {"run.steps": 60, "model.layers": 1, "model.width": 8, "model.context": 8, "eval.examples": 4}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_program_and_package_run_a_study_outside_the_checkout(source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    shutil.copytree(ROOT / "analysis", "repository/analysis", ignore=shutil.ignore_patterns("__pycache__"))
    call([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv"])
    pip = ["venv/bin/python", "-m", "pip"]
    if source == "wheel":
        call([*pip, "wheel", *OFFLINE, "repository/analysis"])
        package = next(Path().glob("skerry-*.whl"))
    else:
        git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]]:
            call([*git, *step])
        package = f"git+{Path('repository').resolve().as_uri()}#subdirectory=analysis"
    call([*pip, "install", *OFFLINE, package])
    shutil.rmtree("repository")

    call(["cmake", "--install", LIBRARIES.parent, "--prefix", Path("prefix").resolve()])
    study = ["prefix/share/skerry/configs/studies/sync-period.ini", "--data.train", ROOT / "README.md"]
    call(["mpirun", "-np", 2, "prefix/bin/skerry", "sweep", *study, *words(SMALL)])
    network = words({"network.bandwidth": "100Mbit/s", "network.latency": "50ms", "network.slowdown": "1,2"})
    table = call(["venv/bin/skerry-results", "table", "runs/sync-period", "--target", 9, *network]).stdout
    assert sorted(re.findall(r"diloco.every=(\d+) +3 +finished.*\d ?m?s\n", table)) == ["10", "30", "60"]
    call(["venv/bin/skerry-results", "plot", "loss", "runs/sync-period", "--out", "bands.svg"])
    assert Path("bands.svg").read_text().count('<g id="FillBetweenPolyCollection') == 3
    assert "--tune.budget" in call(["venv/bin/skerry-tune", "--help"]).stdout

    probe = "import skerry.cli, sys; print(skerry.__path__[0], {'torch', 'mpi4py'} & set(sys.modules))"
    folder, heavy = call(["venv/bin/python", "-c", probe]).stdout.split()
    assert Path(folder).is_relative_to(Path("venv").resolve())
    assert (Path(folder, "py.typed").exists(), heavy) == (True, "set()")
    assert f"Version: {skerry('--version').stdout.split()[1]}\n" in call([*pip, "show", "skerry"]).stdout


@pytest.mark.slow
def test_the_package_loads_its_parts_on_first_use():
    script = """
import sys, skerry
assert set(skerry.__all__) <= set(dir(skerry))
assert not hasattr(skerry, "absent")
assert not {"pandas", "xarray", "h5py", "matplotlib", "torch"} & set(sys.modules)
assert skerry.units.parse_seconds("1min") == 60
assert callable(skerry.plot.loss) and callable(skerry.export.wandb)
from skerry import *
assert all(globals()[name].__name__.endswith(name) for name in skerry.__all__)
assert "torch" not in sys.modules
"""
    call([sys.executable, "-c", script])


@pytest.mark.slow
def test_the_program_uses_its_own_copy_of_the_package_and_no_analysis_library():
    Path("other/skerry").mkdir(parents=True)
    Path("other/skerry/__init__.py").write_text("raise ImportError('another version')")
    Path("probe.py").write_text("""
import sys, skerry.plugin, skerry_plugin
assert skerry_plugin.stage is skerry.plugin.stage
assert not {"pandas", "xarray", "h5py", "matplotlib"} & set(sys.modules)
print("package:", skerry.__path__[0])
""")
    other = {"PYTHONPATH": str(Path("other").resolve())}
    output = train("run", {"run.plugin": "probe.py"}, ["--dry-run"], env=other).stdout
    assert Path(re.search("package: (.*)", output)[1]).parent.samefile(LIBRARIES / "skerry")
    call(["skerry-prepare", "--help"], env=other)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("analysis/notebooks/[1-3]-*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_on_a_small_version_of_what_its_heading_trains(path):
    notebook = nbformat.read(path, as_version=4)
    launch = shlex.split(re.search(r"^(skerry .*)", notebook.cells[0].source, re.MULTILINE)[1])
    Path("configs").symlink_to(ROOT / "configs")
    seeds = {"grid.run.seed": "1,2"} if "sweep" in launch else {}
    call([*launch, *words(SMALL | seeds | {"data.train": ROOT / "README.md"})])

    (folder := Path("analysis/notebooks")).mkdir(parents=True)
    nbclient.execute(notebook, cwd=str(folder.resolve()))
    for cell in notebook.cells[1:]:
        outputs = cell.get("outputs", [])
        assert not [output for output in outputs if output.get("name") == "stderr"]
        if "skerry.plot." in cell.source:
            assert "image/png" in outputs[-1]["data"]


@pytest.mark.slow
def test_the_last_notebook_takes_a_variant_to_a_figure_and_a_table():
    notebook = nbformat.read(ROOT / "analysis/notebooks/4-from-idea-to-paper.ipynb", as_version=4)
    Path("data").symlink_to(ROOT / "data")
    (folder := Path("analysis/notebooks")).mkdir(parents=True)
    nbclient.execute(notebook, cwd=str(folder.resolve()), timeout=900)
    for cell in notebook.cells:
        if "skerry.plot." in cell.source:
            assert "image/png" in cell.outputs[-1]["data"]
    paper = folder / "runs/paper"
    assert b"/FontFile2" in (paper / "loss.pdf").read_bytes()
    assert "Cautious DiLoCo" in (paper / "table.tex").read_text()
    for seed in [1, 2]:
        winner = load(paper / f"runs/tuning/cautious,run.seed={seed}")
        assert (winner.branch_step, winner.trunk.seed, winner.last_step) == (40, seed, 160)
        assert 0.5 < winner["diloco/agreement"].mean() < 1
