"""skerry-results extrapolate on tables whose true losses are known."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skerry
from harness import results
from skerry.ladders.laws import LOSS
from skerry.ladders.predictions import Predictor
from skerry.ladders.sources import as_ladder
from skerry.ladders.trends import Series, Trend
from skerry.units import parse_weights

SIZES = [35_000_000, 90_000_000, 180_000_000, 335_000_000, 550_000_000]
COLUMNS = ["method", "parameters", "loss"]


def law(size):
    return 1.7 + 1.8 * (size / 35e6) ** -0.25


def gap(size):
    return 0.002 + 0.03 * (size / 35e6) ** -0.5


def ladder(sizes=SIZES, **ratios):
    ratios = {"ddp": lambda _: 1} | (ratios or {"diloco": lambda size: math.exp(gap(size))})
    rows = [(name, size, law(size) * ratio(size)) for name, ratio in ratios.items() for size in sizes]
    return pd.DataFrame(rows, columns=COLUMNS)


def extrapolate(source, to=4e9, **keywords):
    return skerry.extrapolate(source, to, quiet=True, **keywords).set_index("method")


def test_an_exact_law_and_its_gap_are_found_and_the_interval_widens_with_the_distance():
    near, far = extrapolate(ladder(), 1e9), extrapolate(ladder(), "8B")
    assert far.loc["ddp", ["loss", "floor", "exponent"]].tolist() == pytest.approx(
        [law(8e9), 1.7, 0.25], 1e-6
    )
    assert far.loc["diloco", "loss"] == pytest.approx(law(8e9) * math.exp(gap(8e9)), 1e-6)
    assert far.loc["diloco", "gap_percent"] == pytest.approx(100 * math.expm1(gap(8e9)), 1e-4)
    assert (far["high"] / far["low"] > near["high"] / near["low"]).all()
    assert ((far["low"] < far["loss"]) & (far["loss"] < far["high"])).all()


# The losses at x times the first rung's size. Only the first two follow the law that is fitted.
FORMS = {
    "law": lambda x, r: (floor := r.uniform(1, 2.2)) + (3.5 - floor) * x ** -r.uniform(0.12, 0.4),
    "no floor": lambda x, r: 3.5 * x ** -r.uniform(0.05, 0.12),
    "two powers": lambda x, r: (
        1.4 + r.uniform(0.5, 1) * x ** -r.uniform(0.4, 0.7) + x ** -r.uniform(0.08, 0.2)
    ),
    "broken": lambda x, r: 1.5 + 2 * x**-0.22 * (1 + (x / r.uniform(4, 40)) ** 2) ** r.uniform(-0.025, 0.025),
    "logarithm": lambda x, r: 3.5 / (1 + r.uniform(0.08, 0.15) * np.log(x)),
    "wave": lambda x, r: (1.6 + 1.9 * x**-0.22) * (1 + 0.005 * np.sin(np.log(x) + r.uniform(0, 6.3))),
}


def random_ladder(form, draw):
    """The logarithms of its losses by size, and the size and the logarithm of one larger run."""
    rungs, seeds, noise = draw.integers(4, 9), draw.integers(1, 4), 10 ** draw.uniform(-3.3, -2)
    steps = 2.0 ** np.arange(rungs)
    steps = np.r_[steps, steps[-1] * draw.uniform(2, 12)]
    values = np.log(FORMS[form](steps, draw))[:, None] + noise * draw.normal(size=(rungs + 1, seeds))
    sizes = np.round(1e7 * steps).astype(int)
    return dict(zip(sizes[:-1], values[:-1], strict=True)), sizes[-1], values[-1, 0]


@pytest.mark.slow
def test_intervals_hold_about_as_often_as_they_claim_and_are_not_much_wider_than_the_errors():
    draw, rows = np.random.default_rng(0), []
    for form in list(FORMS) * 60:
        rungs, size, truth = random_ladder(form, draw)
        trend = Trend(LOSS, Series.of(rungs))
        rows.append((form, abs(trend.at(size) - truth), trend.margin(size, 0.95), trend.margin(size, 0.5)))
    found = pd.DataFrame(rows, columns=["form", "error", "margin", "half"])
    holds = found["error"] <= found["margin"]
    assert 0.93 <= holds.mean() <= 0.99
    assert holds.groupby(found["form"]).mean().min() >= 0.85
    assert 0.4 <= (found["error"] <= found["half"]).mean() <= 0.7
    assert found["margin"].median() < 1.5 * found["error"].quantile(0.95)


@pytest.mark.slow
def test_equal_methods_are_seldom_told_apart_and_the_intervals_of_gaps_hold():
    draw, told, held = np.random.default_rng(1), [], []
    for _ in range(40):
        first, last, noise = draw.uniform(0.02, 0.04), draw.uniform(-0.002, 0.02), draw.uniform(0.0005, 0.002)

        def true_gap(size, first=first, last=last):
            return last + (first - last) / (1 + np.log(size / 35e6) ** 2 / 4)

        table = pd.concat([ladder(twin=lambda _: 1, slow=lambda size: np.exp(true_gap(size)))] * 2)
        table["loss"] *= np.exp(noise * draw.normal(size=len(table)))
        found = extrapolate(table, 2e9)
        told.append("twin" not in found.loc["ddp", "ties"])
        truth = 100 * np.expm1(true_gap(2e9) + noise * draw.normal() * 2**0.5)
        held.append(found.loc["slow", "gap_low"] <= truth <= found.loc["slow", "gap_high"])
    assert np.mean(told) <= 0.1
    assert np.mean(held) >= 0.85


def test_a_clear_gap_is_told_apart_although_the_losses_intervals_overlap():
    found = extrapolate(ladder(worse=lambda _: 1.02, twin=lambda _: 1.0001))
    assert found.loc["worse", "low"] < found.loc["ddp", "loss"]
    assert found["ties"].to_dict() == {"ddp": "twin", "worse": "", "twin": "ddp"}


def test_bad_backtests_and_noisy_seeds_each_widen_the_interval():
    def width(table):
        return math.log((row := extrapolate(table, 1e9).loc["ddp"])["high"] / row["low"])

    clean = ladder().query("method == 'ddp'")
    assert width(clean.assign(loss=clean["loss"] * [1, 1, 1, 0.98, 1.01])) > 2 * width(clean)
    noisy = pd.concat([clean.assign(loss=clean["loss"] * factor) for factor in (0.98, 1 / 0.98)])
    assert width(noisy) > 2 * width(clean)


def test_an_interval_only_widens_with_the_distance_until_there_is_none():
    table = ladder()
    table.loc[table["method"] == "ddp", "loss"] *= [1, 1.01, 0.98, 1.02, 0.99]
    predictor = Predictor(as_ladder(table))
    found = [
        predictor.predict(predictor.ladder.methods[1], size).loss for size in np.geomspace(6e8, 3e10, 12)
    ]
    margins = [each.margin if each else math.inf for each in found]
    assert margins == sorted(margins)
    assert margins[0] < margins[-1] == math.inf
    assert all(each.margin <= math.log(1.2) for each in found if each)


def test_the_backtest_is_what_the_smaller_rungs_alone_predict():
    table = ladder()
    table["loss"] *= 1 + 0.003 * np.random.default_rng(2).normal(size=len(table))
    rows = skerry.backtest(table).query("fitted_up_to == 335e6").set_index("method")
    alone = extrapolate(table[table["parameters"] < 5e8], 550e6)
    truth = table[table["parameters"] > 5e8].set_index("method")["loss"]
    np.testing.assert_allclose(rows["error_percent"], 100 * (alone["loss"] / truth - 1))


@pytest.mark.parametrize(
    ("table", "to", "reason"),
    [
        (ladder(SIZES[:3]), 2e8, "3 rungs are too few"),
        (ladder(), 1e11, "reach no further than 34.3B"),
        (ladder([100e6, 110e6, 120e6, 130e6]), 8e9, "reach no further"),
        (ladder(), 1e6, "do not reach down"),
        (ladder().assign(loss=[3, 3.1, 3.2, 3.3, 3.4] * 2), 1e9, "does not fall"),
        (ladder().assign(loss=[3.5, 2.5, 3.3, 2.0, 2.9] * 2), 8e9, "predict each other too badly"),
    ],
)
def test_a_ladder_that_cannot_say_gives_no_figure(table, to, reason):
    with pytest.raises(skerry.InputError, match=reason):
        extrapolate(table, to)


def test_columns_tell_settings_from_seeds():
    parts = [ladder().assign(nodes=nodes, loss=lambda t, n=nodes: t["loss"] + n / 100) for nodes in (2, 4)]
    table = pd.concat([parts[0], parts[1].query("method == 'diloco'")]).assign(hours=np.arange(15))
    assert list(extrapolate(table).index) == ["ddp", "diloco,nodes=2", "diloco,nodes=4"]
    with pytest.raises(skerry.InputError, match="differ in hours; add a column seed"):
        extrapolate(table.drop(columns="nodes"))
    assert list(extrapolate(table.rename(columns={"nodes": "seed"})).index) == ["ddp", "diloco"]
    with pytest.raises(skerry.InputError, match="on the seed 1, with two losses"):
        extrapolate(table.drop(columns=["nodes", "hours"]).assign(seed=1))
    with pytest.raises(skerry.InputError, match="name one of diloco,nodes=2; diloco,nodes=4"):
        extrapolate(table, baseline="diloco")
    pd.testing.assert_frame_equal(extrapolate(pd.concat([ladder()] * 2)), extrapolate(ladder()))


def saved(head, row, encoding="utf-8", end="\n"):
    lines = [row(method, size, f"{loss:.3f}") for method, size, loss in ladder().itertuples(index=False)]
    Path("ladder.csv").write_bytes(end.join([*head, *lines, ""]).encode(encoding))
    return extrapolate("ladder.csv")


@pytest.mark.parametrize(
    "form",
    [
        (
            ["Our ladder;;", "", "Method;Parameters;Loss"],
            lambda m, n, x: f"{m};{n:,};{x}".translate(str.maketrans(".,", ",.")),
            "utf-8-sig",
            "\r\n",
        ),
        (["loss\tmethod\tparameters\t"], lambda m, n, x: f"{x}\t{m} \t{n:.2E}\t", "utf-16", "\r\n"),
        (['"method","parameters","loss"', ",,"], lambda m, n, x: f'"{m}","{n:,}.00","{x}"', "utf-8", "\r"),
        (["sep=;", "method;parameters;loss", "# a remark"], lambda m, n, x: f"{m};{n / 1e6:g}M;{x}"),
    ],
)
def test_a_spreadsheets_file_gives_the_same_result(form):
    clean = saved(["method,parameters,loss"], lambda *cells: ",".join(map(str, cells)))
    pd.testing.assert_frame_equal(saved(*form), clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("method,size,loss\nddp,1e6,3\n", "names the columns method, parameters and loss"),
        ("method,parameters,loss\nddp,1e6,3,4\n", "csv:2: the row has more cells"),
        ("method,parameters,loss\nddp,1e6,\n", "csv:2: the loss must be a number"),
        ("method,parameters,loss\n#N/A,#N/A,3\n", "csv:2: a number of weights"),
        ("method,parameters,loss\nddp,1.3,3\n", "csv:2: a number of weights"),
        ("method,parameters,loss,loss\n", "two columns named loss"),
        ("method,parameters,loss\n", "no rows"),
    ],
)
def test_a_malformed_table_is_refused_with_its_line(text, cause):
    Path("ladder.csv").write_text(text)
    with pytest.raises(skerry.InputError, match=cause):
        extrapolate("ladder.csv")


def test_a_name_is_one_method_however_its_accents_are_encoded():
    table = ladder().assign(method=["ddp"] * 5 + ["caf\u00e9", "cafe\u0301"] * 2 + ["CAF\u00c9"])
    assert extrapolate(table)["rungs"].to_dict() == {"ddp": 5, "caf\u00e9": 5}


def test_sizes_are_read_as_people_write_them():
    spellings = ["1.3e9", "1,3B", "1 300 000 000", "1.300.000.000,00", "1'300'000'000", "1300M", 1.3e9]
    assert {parse_weights(each) for each in spellings} == {1_300_000_000}
    with pytest.raises(skerry.InputError, match="thousands or decimals"):
        parse_weights("1,300M")


@pytest.mark.slow
def test_the_command_prints_the_backtest_and_keeps_names_as_text():
    name = "=A1 $x$"
    table = pd.concat([ladder(**{name: lambda _: 1.0001}), ladder(SIZES[:2]).query("method == 'diloco'")])
    table.to_csv("ladder.csv", index=False)
    printed = results("extrapolate", "ladder.csv", "--to", "4e9", "--csv", "out.csv").stdout
    assert re.search(r"^ddp +335M +[-+]0\.00%$", printed, re.M)
    assert f"ddp cannot be told apart from {name}." in printed
    assert "No loss for diloco: 2 rungs are too few" in printed
    out = pd.read_csv("out.csv", index_col="method")
    assert list(out.index) == ["ddp", f"'{name}", "diloco"]
    assert out.loc["ddp", "loss"] == pytest.approx(law(4e9), 1e-6)
    assert out.loc["diloco", ["loss", "low", "high"]].isna().all()
    assert (
        "would replace"
        in results("extrapolate", "ladder.csv", "--to", "4e9", "--csv", "ladder.csv", code=2).stderr
    )

    losses, gaps = skerry.plot.size("ladder.csv", 4e9).axes
    np.testing.assert_allclose(losses.lines[0].get_ydata(), [law(size) for size in SIZES])
    assert losses.lines[1].get_xydata()[-1] == pytest.approx([4e9, law(4e9)], 1e-6)
    np.testing.assert_allclose(gaps.lines[0].get_ydata(), 0.01)
    assert name in [text.get_text() for text in gaps.get_legend().texts]
