"""Files as people save them, and input that must be refused."""

import codecs
from pathlib import Path

import numpy as np
import pytest
from harness import PARITY, assert_same_bits, read, skerry, train, trained, write_config
from safetensors.numpy import load_file, save_file

TEXT = "".join(f"Zeile {i}: größer als π 🙂\n" for i in range(60))
ON_TEXT = {"data.train": "text.txt", "data.val": None, "model.context": 8}
INIT = PARITY / "init.safetensors"


def refusal(options, **keywords):
    done = train("run", options, code=2, **keywords)
    assert done.stderr.count("skerry: error:") == 1
    assert not Path("run/metrics.h5").exists()
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"run.stpes": 5}, "unknown option run.stpes; did you mean run.steps?"),
        ({"run.steps": -1}, "run.steps must be at least 1"),
        ({"run.steps": None}, "set run.steps, run.epochs, run.tokens or"),
        ({"optim.lr": "nan"}, "optim.lr must be a finite number"),
        ({"optim.lr": "0,001"}, "use '.' for decimals"),
        ({"strategy.kind": "dilocco"}, "did you mean diloco?"),
        ({"strategy.kind": "diloco", "diloco.every": 0}, "diloco.every must be at least 1, got 0"),
        ({"strategy.stages": "clip, sgd", "optim.kind": "adam"}, "names sgd, but optim.kind is adam"),
        ({"strategy.stages": "clip, clip"}, "names clip twice"),
        ({"model.width": 33}, "model.width must be a multiple of model.heads (2), got 33"),
        ({"model.dropout": 1}, "below 1"),
        ({"model.context": 8}, "model.context must be at least 16"),
        ({"model.vocab": 60}, "is 60, but ids must be from 0 to 59"),
        ({"model.init": INIT, "model.layers": 3}, "lacks transformer.h.2"),
        ({"model.init": INIT, "model.bias": "false"}, "which this model lacks"),
        ({"model.init": INIT, "model.width": 64}, "this model needs float[192]"),
        ({"model.init": PARITY / "val.npy"}, "as a safetensors file"),
        ({"data.train": None}, "data.train is not set"),
        ({"data.train": "absent.txt"}, 'absent.txt": No such file'),
        ({"data.train": "."}, "it is a folder"),
        ({"data.train": INIT, "data.val": None}, "save text as UTF-8"),
        ({"data.val": PARITY / "base.ini"}, "must both be text, or both be tokens"),
        ({"data.val": None, "data.val-fraction": 0}, "set eval.examples to 0"),
        ({"data.batch": 4, "data.global-batch": 8}, "data.batch and data.global-batch are both set"),
        ({"data.batch": None, "data.global-batch": 7}, "must be a multiple of the 2 nodes"),
        ({"network.bandwidth": 100}, "network.bandwidth must be a rate with a clear unit"),
        ({"network.latency": 50}, "network.latency must be a time with its unit"),
        ({"network.slowdown": "1,1,2"}, "a factor for each of the 2 nodes, got 3"),
        ({"failures.script": "0:3-5, 1:6-7"}, "no node live in both steps 5 and 6"),
        ({"failures.script": "1:5-3"}, "must list absences as NODE:FIRST-LAST"),
        ({"checkpoint.every": "10m"}, "a time such as 10min"),
        ({"run.out": "/dev/null/run"}, "cannot write to run.out"),
        ({"run.plugin": INIT}, "is not a Skerry plug-in"),
        ({"model.width": 65536, "model.layers": 500}, "the run needs about"),
    ],
)
def test_bad_input_exits_2_and_is_said_once(options, message):
    assert message in refusal(options, ranks=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no command"),
        (["trian"], "did you mean train?"),
        (["train", "--dry"], "did you mean dry-run?"),
        (["train", "--steps", "5"], "--section.key VALUE"),
        (["train", "--run.out", "--overwrite"], "--run.out needs a value"),
        (["train", "--overwrite", "false"], 'cannot read "false"'),
        (["train", "--overwrite=false"], "does not take any arguments"),
        (["list", "--dry-run"], "with train, sweep only"),
    ],
)
def test_a_bad_command_line_is_not_guessed_at(arguments, message):
    assert message in skerry(*arguments, code=2).stderr


def test_another_strategys_settings_get_one_warning():
    write_config("run.ini", {"diloco.every": 5, "diloco.beta1": 0.5, "sparta.fraction": 0.9})
    errors = skerry("train", "run.ini", ranks=2).stderr
    assert errors.count("warning") == 1
    assert "diloco.beta1, diloco.every, sparta.fraction" in errors


@pytest.mark.slow
def test_a_messy_config_and_later_overrides_give_the_clean_result():
    Path("mes données").mkdir()
    Path("mes données/le texte.txt").write_text(TEXT)
    Path("mes données/base.ini").write_text(
        "; mine\n[Run]\nSteps = 1e1 ; ten\nthreads: 1\n[MODEL]\nlayers=1\nwidth = '16'\ncontext = 8\n"
        '[data]\nTrain = "le texte.txt"  # beside this file\nbatch = 7\n[strategy]\nkind = Late_Sync\n'
        "[late_sync]\nat = 99\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    Path("more.ini").write_text("[data]\nglobal_batch = 4\n[late-sync]\nat = 5\n", encoding="utf-16")
    skerry("train", "mes données/base.ini", "more.ini", "--Late_Sync.at=3", ranks=2)
    clean = (
        "--run.steps 10 --run.threads 1 --model.layers 1 --model.width 16 --model.context 8 --data.batch 2"
    )
    clean += " --strategy.kind late-sync --late-sync.at 3 --run.out clean"
    skerry("train", *clean.split(), "--data.train", "mes données/le texte.txt", ranks=2)
    assert_same_bits(read("runs/more"), read("clean"))


def test_a_later_preset_replaces_an_earlier_shape():
    train("run", {"run.steps": 1})
    assert (
        "\nlayers = 8\n"
        in skerry("train", "run/config.ini", "--model.preset", "gpt2-sbase", "--dry-run").stdout
    )


def test_an_error_in_a_config_names_the_file_and_line():
    Path("a.ini").write_text("[run]\nsteps = 5\nout = runs/try #2\n")
    assert (
        "a.ini:3: run.out ends in '#2', which may or may not be a comment"
        in skerry("train", "a.ini", code=2).stderr
    )


@pytest.mark.slow
def test_text_is_read_by_character_in_code_point_order_however_it_is_saved():
    ids = {character: number for number, character in enumerate(sorted(set(TEXT)))}
    np.save("ids.npy", [ids[character] for character in TEXT])
    expected = trained("ids", ON_TEXT | {"data.train": "ids.npy"})
    windows = TEXT.replace("\n", "\r\n")
    saved = [
        TEXT.encode(),
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ]
    for number, content in enumerate(saved):
        Path("text.txt").write_bytes(content)
        assert_same_bits(trained(f"text{number}", ON_TEXT), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"short", "one example needs 9"),
        ("a\nb\ncafé".encode("latin-1"), "text.txt:3: this is not UTF-8"),
        pytest.param(TEXT.encode("utf-16-le"), "as UTF-16 with a byte-order mark", id="no mark"),
    ],
)
def test_unusable_text_is_refused(content, message):
    Path("text.txt").write_bytes(content)
    assert message in refusal(ON_TEXT)


@pytest.mark.slow
def test_every_npy_layout_gives_the_same_bits():
    rows = np.load(PARITY / "train.npy")
    expected = trained("rows")
    for number, (array, version) in enumerate(
        [
            (rows.astype("<i8"), (1, 0)),
            (rows.astype(">u4"), (2, 0)),
            (rows.astype("i1"), (3, 0)),
            (np.asfortranarray(rows), (1, 0)),
        ]
    ):
        with Path("tokens.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        assert_same_bits(trained(f"run{number}", {"data.train": "tokens.npy"}), expected)


def test_a_stream_is_windows_at_each_stride_with_its_tail_held_out():
    stream = np.random.default_rng(0).integers(50, size=200)
    np.save("stream.npy", stream)
    for name, part in [("train", stream[:150]), ("val", stream[150:])]:
        np.save(f"{name}.npy", np.lib.stride_tricks.sliding_window_view(part, 9)[::3])
    options = {"model.vocab": 50, "model.context": 8, "run.steps": 30, "eval.examples": "all"}
    windows = {"data.train": "stream.npy", "data.val": None, "data.stride": 3, "data.val-fraction": 0.25}
    rows = {"data.train": "train.npy", "data.val": "val.npy"}
    assert_same_bits(trained("stream", options | windows), trained("rows", options | rows))


@pytest.mark.slow
def test_a_bad_token_in_a_file_too_large_to_scan_is_reported_when_it_is_read():
    tokens = np.lib.format.open_memmap("large.npy", "w+", np.int16, (3 << 30,))  # 6 GiB, but sparse
    tokens[(1 << 31) + 3] = -7
    tokens.flush()
    options = {"data.train": "large.npy", "data.val": None, "data.stride": 1 << 24, "data.shuffle": "false"}
    options |= {"model.context": 8, "run.steps": 40}
    assert "model.vocab must be set" in refusal(options)
    error = train("run", options | {"model.vocab": 61}, ranks=2, code=2).stderr
    assert "large.npy: token 2147483651, at byte 4294967430, is -7" in error


def test_weights_load_as_pytorch_saves_them():
    weights = load_file(INIT)
    saved = {f"_orig_mod.{name}": values.astype(np.float64) for name, values in weights.items()}
    saved["_orig_mod.lm_head.weight"] = saved["_orig_mod.transformer.wte.weight"].copy()
    save_file(saved, "compiled.safetensors")
    assert_same_bits(trained("a", {"model.init": "compiled.safetensors"}), trained("b", {"model.init": INIT}))

    weights["transformer.ln_f.bias"][3] = np.nan
    save_file(weights, "nan.safetensors")
    assert "NaN or an infinity in transformer.ln_f.bias" in refusal({"model.init": "nan.safetensors"})


@pytest.mark.parametrize("flag", ["prompt", "markdown", "overwrite"])
def test_a_mistyped_flag_gets_a_suggestion(flag):
    assert f"did you mean {flag}?" in skerry("train", f"--{flag[:-1]}", code=2).stderr
