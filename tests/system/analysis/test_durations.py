"""The package and the program spell a duration in one way."""

import re

import harness
import pytest
import skerry
from harness import results, write_study
from skerry.units import format_duration, format_exact_duration

# Each unit, and both sides of where it gives way to the next.
SECONDS = [2.5e-5, 0.00099, 0.001, 0.0504, 0.99996, 1, 30.24, 59.96, 60, 62.5, 245, 3599.4, 3599.5, 3750]
SECONDS += [172_799, 172_800, 863_900, 6.3e7, 6.4e7, 1e9]


def test_the_package_spells_durations_as_the_program_does():
    times = ", ".join(f"{seconds}s" for seconds in SECONDS)
    write_study(f"[run]\nnodes = 1\nsteps = 1\n[grid]\nnetwork.step-time = {times}\n")
    printed = harness.skerry("plan", "study.ini").stdout
    cells = re.findall(r"^.*step-time=.*?  +(\d\S*(?: \S+)?)  +100\.0%", printed, re.MULTILINE)
    assert sorted(cells) == sorted(map(format_duration, SECONDS)), printed


@pytest.mark.parametrize("seconds", [2.5e-5, 0.05, 1, 30.2, 60, 90, 3600, 3720, 259_200])
def test_a_round_setting_is_spelled_like_a_result(seconds):
    assert format_exact_duration(seconds) == format_duration(seconds)


def test_a_setting_keeps_all_its_digits():
    spelled = [format_exact_duration(seconds) for seconds in (0.01234, 1.25, 60.5, 3630)]
    assert spelled == ["12.34 ms", "1.25 s", "1m00.5s", "1h00m30s"]


def test_tables_use_that_spelling_and_scripts_keep_their_column_names(study):
    runs = skerry.retime(skerry.select(study, "slow"), step_time="25s")
    comparison = skerry.compare(runs, within="150s")
    assert skerry.readable(comparison)["simulated"][0] == "5m00s"
    for column in ["loss within 150 s simulated", "loss within 2m30s simulated"]:
        assert "Loss within 2m30s simulated" in skerry.latex(comparison, [column])
    assert "loss within 150 s simulated" in skerry.readable(comparison)
    assert "loss within 2m30s simulated" in results("table", study, "--within", "150s").stdout

    comparison = skerry.compare(runs, 100)
    for mean, spread, text in [(32.44, 0.42, "32.4 ± 0.4 s"), (74.2, 8.1, "1m14s ± 8.1 s")]:
        changed = comparison.assign(seconds_to_target=mean, seconds_to_target_std=spread)
        assert skerry.readable(changed)["simulated time to 100"][0] == text
