"""A pipeline's time, traffic and cost, against closed forms, published step times and the other commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skerry as package
from harness import (
    STRATEGIES,
    assert_same_bits,
    read,
    ring,
    skerry,
    strategy,
    train,
    trained,
    typical,
    words,
    write_study,
)
from skerry import plot

FREE = {"network.bandwidth": "1e9Gbit/s", "network.latency": "0ms"}
# Its output layer has a vocabulary of one, so its stages are equal to within 1e-4.
EVEN = {"strategy.kind": "local", "run.nodes": 1, "run.steps": 1, "model.kind": "llama", "model.tie": "false"}
EVEN |= {"model.layers": 8, "model.heads": 8, "model.width": 1024, "model.hidden": 4096, "model.vocab": 1}
EVEN |= {"model.context": 1024, "data.batch": 512}
CUT = {"pipeline.stages": 2, "pipeline.micro-batches": 2, "run.nodes": 3, "network.step-time": "1s"}
CUT |= {"network.bandwidth": "1Mbit/s", "network.latency": "20ms"}
MESSAGE = 4 * 2 * 16 * 32
BLOCK, EMBEDDING, POSITIONS, NORM = 4 * 12_704, 4 * 61 * 32, 4 * 16 * 32, 4 * 64
STAGE_BYTES = (EMBEDDING + POSITIONS + BLOCK, BLOCK + NORM + EMBEDDING)


def planned(options):
    done = skerry("plan", *words(options), "--csv", "plan.csv")
    return pd.read_csv("plan.csv"), done.stdout


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(("stages", "count"), [(2, 1), (4, 2), (8, 32)])
def test_free_links_give_the_textbook_bubble(schedule, stages, count):
    pipeline = {"pipeline.stages": stages, "pipeline.micro-batches": count, "pipeline.schedule": schedule}
    row = planned(EVEN | FREE | pipeline | {"network.step-time": "8s"})[0].iloc[0]
    assert row["seconds"] == pytest.approx(8 / stages * (count + stages - 1) / count, rel=5e-4)
    assert row["waiting"] / row["seconds"] == pytest.approx((stages - 1) / (count + stages - 1), rel=1e-3)


@pytest.mark.parametrize(
    ("count", "codec", "size", "unlinked", "published"),
    [
        (64, {"pipeline.codec": "bf16"}, 16_777_216, 0.541, 100.475),
        (32, {"pipeline.codec": "subspace", "pipeline.rank": 160}, 5_275_648, 0.657, 19.889),
    ],
)
def test_protocol_nanogpts_published_steps_are_met(count, codec, size, unlinked, published):
    options = EVEN | codec | {"pipeline.stages": 8, "pipeline.micro-batches": count}
    options |= {"network.step-time": f"{unlinked * 8 * count / (count + 7)}s"}
    options |= {"network.bandwidth": "200Mbit/s", "network.latency": "50ms"}
    row = planned(options)[0].iloc[0]
    assert row["seconds"] == pytest.approx(published, rel=0.05)
    assert row["sent_bytes"] == 2 * 7 * count * size


def test_each_stage_syncs_its_own_weights_and_both_hold_the_embedding():
    regions = {"pipeline.regions": "a,b", "network.node-price": "a:3600,b:7200", "network.egress-price": 1e9}
    run = trained("run", CUT | regions | {"network.step-time": "0s", "pipeline.micro-batches": 1})
    hop = 0.02 + 8 * 2 * MESSAGE / 1e6
    step = 2 * hop + ring(2, EMBEDDING) + ring(3, STAGE_BYTES[0])
    np.testing.assert_allclose(run["time/simulated"], step * np.arange(1, 9), rtol=1e-6)
    across = 3 * (2 * MESSAGE + EMBEDDING)
    np.testing.assert_allclose(
        run["traffic/regions"][0], [[4 * STAGE_BYTES[0], across], [across, 4 * STAGE_BYTES[1]]]
    )
    np.testing.assert_allclose(run["traffic/sent"][0], 2 * across / 3 + 4 / 3 * sum(STAGE_BYTES))
    assert run["traffic/cost"][0] == pytest.approx(2 * across)
    assert run["time/cost"][-1] == pytest.approx(3 * 3 * 8 * step)


def test_a_fragment_leaves_from_the_stage_that_holds_it():
    options = CUT | strategy("streaming-diloco") | {"streaming-diloco.every": 3, "pipeline.regions": "a,b"}
    within = np.diagonal(trained("run", options)["traffic/regions"], axis1=1, axis2=2)[:3] / 4
    np.testing.assert_allclose(within, [[BLOCK, 0], [0, BLOCK], [EMBEDDING + POSITIONS, NORM + EMBEDDING]])


def test_an_overlapped_sync_shares_its_link_with_the_activations():
    options = CUT | {"network.step-time": "0s", "network.latency": "0ms", "run.steps": 20}
    run = trained("run", options | strategy("sparta") | {"sparta.fraction": 0.5})
    assert run["time/simulated"][-1] >= 8 * run["traffic/received"][:-1, 0].sum() / 2 / 1e6


def test_pipelines_contend_for_an_uplink():
    options = CUT | FREE | {"strategy.kind": "local", "pipeline.regions": "a,b", "network.uplink": "1Mbit/s"}
    run = trained("run", options | {"network.step-time": "0s", "pipeline.micro-batches": 1, "run.steps": 1})
    assert run["time/simulated"][0] == pytest.approx(3 * 8 * (4 * MESSAGE + EMBEDDING) / 1e6, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", typical(STRATEGIES))
def test_a_plan_a_resumed_run_and_a_retimed_one_have_a_runs_times(kind):
    uncut = strategy(kind) | {"run.nodes": 3, "failures.script": "1:3-4", "network.jitter": 0.1}
    network = CUT | {"pipeline.regions": "a,b,a,b,b,a", "network.uplink": "2Mbit/s", "network.node-price": 2}
    network |= {"network.slowdown": "1,2,1,1,1,3", "pipeline.schedule": "gpipe"}
    run = trained("run", uncut | network)
    np.testing.assert_allclose(
        sum(run[f"time/{share}"] for share in ("computing", "waiting", "communicating", "absent")).max(1),
        run["time/simulated"],
    )
    assert (run["time/bubble"] > 0).all()
    assert (run["time/bubble"] <= run["time/waiting"] + 1e-8).all()
    skerry("plan", "run/config.ini", "--csv", "plan.csv")
    row = pd.read_csv("plan.csv").iloc[0]
    assert row["seconds"] == pytest.approx(run["time/simulated"][-1], rel=1e-9)
    assert row["sent_bytes"] == pytest.approx(run["traffic/sent"].sum() / 3, rel=1e-9)
    train("resumed", uncut | network | {"run.stop-after": 3}, code=75)
    assert_same_bits(trained("resumed", uncut | network), run)
    if kind != "site-diloco":
        train("whole", uncut)
        skerry("retime", "whole", *words(network | {"run.nodes": None}), "--run.out", "retimed")
        assert_same_bits(read("retimed"), run)


def test_with_a_codec_only_the_schedule_and_the_places_can_be_retimed():
    options = CUT | {"pipeline.codec": "int8"}
    train("run", options)
    assert "and so the losses" in skerry("retime", "run", "--pipeline.micro-batches", 4, code=2).stderr
    expected = trained("fast", options | {"network.bandwidth": "5Mbit/s"})
    (retimed,) = package.retime("run", bandwidth="5Mbit/s")
    for path in ("time/simulated", "time/bubble", "traffic/sent"):
        np.testing.assert_array_equal(retimed.arrays[path], expected[path])
    labels = [text.get_text() for text in plot.timeline("run").axes[0].get_legend().get_texts()]
    run = read("run")
    assert f"bubble: {run['time/bubble'][-1].mean() / run['time/simulated'][-1]:.0%}" in labels


def test_a_sweep_trains_once_for_all_the_cuts_that_have_no_codec():
    write_study(
        "[grid]\npipeline.micro-batches = 1, 2\n[pipeline]\nstages = 2\n"
        "[arm a]\n[arm b]\npipeline.codec = int8\n"
    )
    lines = skerry("sweep", "study.ini").stdout.splitlines()
    assert ["retimed" in line for line in lines[:4]] == [False, True, False, False]


SITES = {"plan.parameters": "20e9", "network.gpu": "h100", "network.regions": "us,eu,us,eu,us,eu,us,eu"}
SITES |= {
    "network.uplink": "1Gbit/s",
    "network.bandwidth": "50Gbit/s",
    "network.latency": "1ms",
    "run.tokens": "1e10",
}


def test_a_plan_finds_the_fewest_stages_that_fit_and_compares_the_arrangements():
    options = SITES | {"strategy.kind": "diloco", "network.gpus": 2}
    table, text = planned(options)
    fewest = int(text.partition("fits in a pipeline of ")[2].split()[0])
    fitting = table[table["fits"]].set_index("setting")
    assert fitting["stages"].min() == fewest
    assert not planned(options | {"pipeline.stages": fewest - 1})[0]["fits"].any()
    times = fitting["seconds"]
    assert (
        times["every 100, 2 x 4 stages, stages together"]
        < times["every 100, 2 x 4 stages, replicas together"]
    )
    row = fitting.loc["every 100, 1 x 8 stages"]
    sizes = np.array(row["stage_memory_bytes"].split(), float)
    assert len(sizes) == 8
    assert sizes.max() == row["memory_bytes"]
    assert 1 < sizes.sum() / table["memory_bytes"].max() < 1.1  # the tied embedding is held twice


def test_a_plan_says_when_the_machines_are_too_few():
    assert (
        "needs more than 8 machines"
        in planned(SITES | {"strategy.kind": "ddp", "plan.parameters": "70e9"})[1]
    )


def test_a_pipeline_stops_when_any_of_its_machines_fails():
    options = (
        EVEN | FREE | {"strategy.kind": "ddp", "run.nodes": 16, "run.steps": 40_000, "pipeline.stages": 4}
    )
    options |= {"network.step-time": "4s", "failures.rate": "1/h", "failures.duration": "3min"}
    row = planned(options | {"failures.notice": "0s", "failures.recovery": "0s"})[0].iloc[0]
    assert row["absent"] / row["seconds"] == pytest.approx(4 * 0.05 / (1 + 4 * 0.05), rel=0.15)
    # The trace's instance 3 is the second stage of node 1.
    Path("trace.csv").write_text("seconds,event,node\n3,remove,3\n")
    losses = trained("run", CUT | {"failures.trace": "trace.csv"})["train/loss"]
    assert np.isnan(losses[-1]).tolist() == [False, True, False]


def test_a_plan_leaves_out_a_machine_that_is_too_small_and_refuses_regions_that_it_would_replace():
    options = {"plan.parameters": "20e9", "strategy.kind": "diloco", "network.gpus": 2}
    options |= {"network.gpu": "h200,h200,h200,a100-40gb"}
    table = planned(options)[0]
    assert table.loc[table["fits"], "setting"].tolist() == [
        "every 100, 1 x 2 stages, 2 idle",
        "every 100, 1 x 3 stages, 1 idle",
    ]
    refusal = skerry("plan", *words(options | {"pipeline.regions": "a,b"}), code=2).stderr
    assert "unless pipeline.stages is above 1" in refusal


def test_gradients_overlap_with_the_backward_pass_although_the_embeddings_are_tied():
    options = CUT | {"pipeline.micro-batches": 1, "run.steps": 1}
    plain, overlapped = (
        trained(str(overlap), options | {"all-reduce.overlap": overlap})["time/simulated"][0]
        for overlap in ("false", "true")
    )
    assert plain - overlapped == pytest.approx(1 / 3, rel=0.1)  # the first stage's backward pass
