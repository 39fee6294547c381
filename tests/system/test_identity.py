"""A run is always what its folder says: equal runs count as equal, and any other is noticed."""

import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (PARITY, ROOT, assert_same_bits, read, running, skerry, snapshot, steps_done, strategy, train,
    train_arguments, trained, wait_for, write_study)

DILOCO = strategy("diloco") | {"run.nodes": 2}
TEXT = {"data.val": None, "model.context": 8}
WORDS = "the quick brown fox jumps over the lazy dog\n" * 40


def test_a_path_that_is_not_utf8_resumes_and_its_saved_config_runs():
    path = Path(os.fsdecode(b"caf\xe9.txt"))
    path.write_text(WORDS)
    train("run", TEXT | {"data.train": path, "run.stop-after": 3}, code=75, errors="replace")
    assert "checkpoint of step 3" in skerry("train", "run/config.ini", errors="replace").stdout
    skerry("retime", "run", "--network.latency", "1s")


def test_a_folders_files_count_in_any_letter_case():
    Path("texts").mkdir()
    for name in ["a.txt", "B.TXT"]:
        Path("texts", name).write_text(WORDS)
    examples = trained("run", TEXT | {"data.train": "texts", "data.val-fraction": 0.5})["data/examples"]
    assert examples[0, 0] == pytest.approx(len(WORDS), abs=16)


def test_a_study_with_an_arm_named_like_skerrys_files_can_be_run_again():
    write_study("[arm metrics.h5]\n[arm checkpoints]\noptim.lr = 0.1\n")
    skerry("sweep", "study.ini")
    assert skerry("sweep", "study.ini").stdout.count("already finished") == 2
