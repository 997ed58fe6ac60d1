"""ttft whatif and the advice in findings, on captures of a scheduler that is written in Python.

That scheduler shares no code with ttft's model, so a change can be predicted and then made.
"""

import json
import random

import pytest

from support import captures as kinds
from support import ttft
from support.scheduler import Job, Scheduler
from support.server import ROOT
from support.tuning import whatif

SEQS, BUDGET = "max-num-seqs", "max-num-batched-tokens"
OPTIONS = {"seats": SEQS, "budget": BUDGET}
BEFORE, AFTER = ROOT / "docs/before.ttft", ROOT / "docs/after.ttft"
TUNING = ROOT / "tests/data/tuning"


def jobs(count=300, rate=8, **fields):
    rng, at_ms, made = random.Random(1), 10, []
    for _ in range(count):
        prompt = rng.choice([60, 200, 700, 2500]) + rng.randrange(50)
        made.append(Job(at_ms, prompt, rng.randint(10, 50), **fields))
        at_ms += rng.expovariate(1) * 1000 / rate
    return made


@pytest.fixture
def play(tmp_path):
    def played(load=None, gives_options=True, **settings):
        scheduler = Scheduler(writes_every_token=True, **settings)
        for name, option in OPTIONS.items() if gives_options else ():
            scheduler.capture.add(0, kinds.SETTING, option, getattr(scheduler, name))
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.ttft"
        return scheduler.play(load or jobs()).save(path)

    return played


def figures_of(*captures):
    return ttft.report(*captures, "--quiet")["summary"]["streamed"]


def assert_near(told, real, within=0.05):
    for name in "ttft_ms", "tpot_ms":
        for rank in "p50", "p95", "p99":
            assert real[name][rank] > 0
            assert told[name][rank] == pytest.approx(real[name][rank], rel=within), (name, rank)


def has_warning(told, words):
    return any(words in warning for warning in told["warnings"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"seats": 4}, {"seats": 32}),
        ({"seats": 32}, {"seats": 4}),
        ({"budget": 128}, {"budget": 1024}),
        ({"budget": 4096}, {"budget": 256}),
    ],
    ids=str,
)
def test_a_setting_is_predicted(play, before, after):
    told = whatif(play(**before), settings={OPTIONS[name]: value for name, value in after.items()})
    assert_near(told["baseline"], told["observed"])
    assert_near(told["predicted"], figures_of(play(**after)), within=0.1)
    assert told["predicted"]["ttft_ms"]["p99"] != pytest.approx(
        told["observed"]["ttft_ms"]["p99"], rel=0.2
    )
    assert told["reason"] is None


def test_a_load_is_predicted(play):
    told = whatif(play(seats=16), "--load", 1.5)
    assert_near(told["predicted"], figures_of(play(jobs(rate=12), seats=16)), within=0.1)
    assert not has_warning(told, "faster than")
    assert has_warning(whatif(play(seats=16), "--load", 4), "faster than the server")


def test_replicas_take_requests_in_turn(play):
    halves = [play(jobs()[first::2], seats=4) for first in (0, 1)]
    whole = play(seats=4)
    assert_near(whatif(whole, "--replicas", 2)["predicted"], figures_of(*halves), within=0.1)
    merged = whatif(*halves, "--replicas", 1)
    assert_near(merged["baseline"], figures_of(*halves))
    assert_near(merged["predicted"], figures_of(whole), within=0.1)


def test_the_cost_of_a_step_is_in_the_report(play):
    capture = play(token_ms=0.04)
    cost = ttft.report(capture, "--quiet")["cost_model"]
    assert cost["floor_ms"] == pytest.approx(8.14, abs=0.05)
    assert cost["prompt_tokens_per_s"] == pytest.approx(25_000, rel=0.01)
    assert cost["error"] < 0.01
    assert "A step costs ~8.1 ms at least" in ttft.run("report", capture).stdout


def test_limits_are_given_or_observed_or_unknown(play):
    def settings(**how):
        return ttft.report(play(**how), "--quiet")["runs"][0]["settings"]

    assert settings(seats=4, budget=600)[BUDGET] == {"value": 600, "source": "given"}
    observed = settings(seats=4, budget=512, kv_tokens=160_000, gives_options=False)
    assert observed[SEQS] == {"value": 4, "source": "observed"}
    assert observed[BUDGET] == {"value": 512, "source": "observed"}
    assert not {SEQS, BUDGET} & set(settings(budget=10**5, gives_options=False))


def test_a_limit_that_was_never_reached_is_a_warning_only_if_it_matters(play):
    capture = play(budget=10**5, gives_options=False)
    assert not has_warning(whatif(capture), "does not show")
    assert has_warning(whatif(capture, "--load", 20), f"does not show the value of --{BUDGET}")
    told = whatif(capture, "--load", 20, settings={BUDGET: 2048, SEQS: 64})
    assert not has_warning(told, "does not show")


def test_larger_steps_than_were_seen_are_a_warning(play):
    capture = play(budget=128)
    assert has_warning(whatif(capture, settings={BUDGET: 2048}), "had none over 128")
    assert not has_warning(whatif(capture, settings={BUDGET: 160}), "extrapolated")


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"seats": 4}, "sequences"),
        ({"seats": 4, "gives_options": False}, "sequences"),
        ({"budget": 128}, "token_budget"),
        ({"kv_tokens": 4000}, "kv_cache"),
    ],
    ids=str,
)
def test_each_wait_names_its_binding_limit(play, settings, limit):
    records = ttft.report(play(**settings))["requests"]
    long_waits = [record for record in records if record["engine_wait_ms"] > 300]
    named = [record["binding_limit"] for record in long_waits]
    assert len(named) > 20
    assert named.count(limit) >= 0.9 * len(named)
    assert {r["binding_limit"] for r in records if r["engine_wait_ms"] < 5} == {None}


@pytest.mark.parametrize(
    "settings", [{"seats": 4}, {"budget": 96}, {"seats": 4, "budget": 96}], ids=str
)
def test_the_top_findings_change_cuts_p99_as_it_says(play, settings):
    capture = play(**settings)
    top, *others = ttft.report(capture, "--quiet")["findings"]
    change = top["change"]["settings"]
    assert set(change) == {OPTIONS[name] for name in settings}
    real = figures_of(play(**{name: change[OPTIONS[name]] for name in settings}))
    assert real["ttft_ms"]["p99"] < 0.7 * figures_of(capture)["ttft_ms"]["p99"]
    assert top["change"]["ttft_ms"]["p99"] == pytest.approx(real["ttft_ms"]["p99"], rel=0.1)
    for name, value in settings.items():
        assert f"--{OPTIONS[name]} to {change[OPTIONS[name]]} (now {value})" in top["advice"]
    assert "TPOT from" in top["advice"]
    for other in others:
        assert (other["change"], other["advice"]) == (None, f"the change under {top['id']}, above.")
    cause = json.loads(ttft.run("explain", capture, "--format", "json").stdout)["cause"]
    assert (cause["advice"], cause["change"]) == (top["advice"], top["change"])


def test_a_well_tuned_server_gets_no_change_even_when_it_is_busy(play):
    findings = ttft.report(play(jobs(rate=16)), "--quiet")["findings"]
    assert findings
    for finding in findings:
        assert finding["change"] is None
        assert "no change to the scheduler's limits" in finding["advice"]
        assert "--max" not in finding["advice"]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"seats": 1}, f"raise --{SEQS}; or "), ({"budget": 32}, "")],
    ids=str,
)
def test_with_no_model_advice_names_only_what_the_evidence_supports(play, settings, advice):
    top, *_ = ttft.report(play(jobs(20), **settings), "--quiet")["findings"]
    assert top["change"] is None
    assert top["advice"].startswith(advice)
    assert top["advice"].count("--") == advice.count("--")


@pytest.mark.parametrize(("change", "load"), [({"seats": 32}, 1), ({}, 0.7)], ids=str)
def test_slow_spells_are_predicted_as_spells_and_noise_as_noise(play, change, load):
    """On average the two servers are as fast, but only the spells build a queue."""

    def spells(at_ms, usual_ms, _batch):
        return usual_ms * (1.6 if at_ms * pace % 12_000 < 4000 else 0.8)

    def noise(_at_ms, usual_ms, _batch):
        return usual_ms * rng.choice([1.6, 0.8, 0.8])

    settings, rng, pace = {OPTIONS[name]: to for name, to in change.items()}, random.Random(2), 1
    told = whatif(play(seats=6, step_ms=spells), "--load", load, settings=settings)
    steady = whatif(play(seats=6, step_ms=noise), "--load", load, settings=settings)
    pace = load
    real = figures_of(play(jobs(rate=8 * load), step_ms=spells, **{"seats": 6} | change))
    assert_near(told["predicted"], real, within=0.15)
    assert has_warning(told, "speed varied by about 3")
    assert not has_warning(steady, "speed varied")


def test_a_stall_is_refused_until_it_is_left_out(play):
    capture = play(stall_ms=(5000, 9000))
    told = whatif(capture, settings={BUDGET: 256})
    assert told["predicted"] is None
    assert "stalled for 4.0 s" in told["reason"]
    assert told["observed"]["ttft_ms"]["p99"] > 3 * told["baseline"]["ttft_ms"]["p99"]
    assert told["cost_model"]["floor_ms"] == pytest.approx(8.15, abs=0.05)
    assert all(finding["change"] is None for finding in ttft.report(capture)["findings"])

    told = whatif(capture, "--since", "18s", settings={BUDGET: 256})
    real = ttft.report(play(budget=256), "--since", "18s")["summary"]["streamed"]
    assert_near(told["predicted"], real, within=0.1)
    assert has_warning(told, "stalled")


def test_what_cannot_be_modelled_is_refused_with_its_reason(play):
    data = ROOT / "tests/data"
    impatient = play(jobs(timeout_ms=500), seats=2)
    for captures, reason in [
        ([play(jobs(20))], "only 20 requests"),
        ([impatient], "gave up before their first token"),
        ([data / "format-1-sglang.ttft"], "not been checked against SGLang"),
        ([data / "format-1-trtllm.ttft"], "not been checked against TensorRT-LLM"),
        ([play(seats=4), play(seats=8)], "the servers differ"),
    ]:
        told = whatif(*captures, settings={SEQS: 64})
        assert (told["predicted"], told["range"]) == (None, None)
        assert reason in told["reason"]
        result = ttft.run("whatif", *captures)
        assert result.returncode == 1
        assert "No prediction: " in result.stdout


def test_steps_whose_work_is_unknown_are_refused(tmp_path):
    capture = Scheduler().play(jobs(60, rate=50)).save(tmp_path / "a.ttft")
    assert whatif(capture, "--load", 2)["predicted"] is None


def test_a_cache_that_cannot_hold_a_request_is_refused(play):
    capture = play(kv_tokens=100_000)
    assert "would not fit" in whatif(capture, settings={"num-gpu-blocks-override": 100})["reason"]
    assert "not started with" in whatif(capture, settings={"kv-cache-memory-bytes": "1G"})["reason"]


def test_a_search_finds_settings_and_a_load_that_meet_the_objectives(play):
    objectives = ["--slo", "ttft.p99=600ms", "--slo", "tpot.p95=40ms"]
    told = whatif(play(seats=2), *objectives)
    change, load = told["change"]["settings"], told["change"]["load"]
    assert told["slo"]["met"]
    assert load == told["slo"]["highest_load"] > 2 * told["slo"]["highest_load_unchanged"]

    def meets(load):
        settings = {name: change[option] for name, option in OPTIONS.items() if option in change}
        return not ttft.run("report", play(jobs(rate=8 * load), **settings), *objectives).returncode

    assert meets(0.95 * load)
    assert not meets(1.15 * load)


def test_an_objective_gives_the_exit_code(play):
    capture = play(seats=4)
    for seqs, code in (4, 3), (64, 0):
        result = ttft.run("whatif", capture, f"--set={SEQS}={seqs}", "--slo=ttft.p99=700ms")
        assert result.returncode == code
        assert ttft.width_of(result.stdout) <= 100
    result = ttft.run("whatif", capture, "--slo=ttft.p99=1ms")
    assert result.returncode == 3
    assert "no load meets" in " ".join(result.stdout.split())


def test_a_setting_has_the_same_effect_in_each_spelling():
    expected = whatif(BEFORE, f"--set={BUDGET}=1024")["predicted"]
    for spelling in f"--{BUDGET}=1024", "max_num_batched_tokens=1K":
        assert whatif(BEFORE, f"--set={spelling}")["predicted"] == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=max-num-seq=4", f"it has {SEQS}, {BUDGET}"),
        ("--set=block-size=32", "has no setting 'block-size'"),
        (f"--set={SEQS}", "NAME=VALUE"),
        (f"--set={SEQS}=1,024", "whole number"),
        (f"--set={SEQS}=-1", "whole number"),
        (f"--set={SEQS}=0", "cannot be 0"),
        ("--load=0", "--load cannot be"),
        ("--load=nan", "--load cannot be"),
        ("--replicas=0", "--replicas cannot be"),
        ("--slo=queue.p99=1s", "ttft, tpot or max_itl"),
    ],
)
def test_a_bad_option_is_named(option, message):
    result = ttft.run("whatif", BEFORE, option)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_diff_shows_the_settings_that_changed_and_p99_and_the_gaps(play):
    captures = play(seats=4), play(seats=32)
    told = json.loads(ttft.run("diff", *captures, "--format", "json").stdout)
    assert told["settings"] == {SEQS: {"before": 4, "after": 32}}
    assert f"{SEQS}: 4 before, and 32 after" in ttft.run("diff", *captures).stdout
    changes = json.loads(ttft.run("diff", BEFORE, AFTER, "--format", "json").stdout)["changes"]
    for name in "ttft_ms", "max_itl_ms":
        assert changes[name]["p99"]["after"] == figures_of(AFTER)[name]["p99"] > 0


def test_the_walk_throughs_change_on_real_vllm_is_predicted():
    told, real = whatif(BEFORE, settings={SEQS: 32})["predicted"], figures_of(AFTER)
    assert_near(told, real, within=0.1)
    assert told["max_itl_ms"]["p99"] == pytest.approx(real["max_itl_ms"]["p99"], rel=0.1)


@pytest.mark.parametrize(
    ("capture", "settings", "real_ms", "within"),
    [
        ("documents", {BUDGET: 128}, (1374, 1578), 0.1),
        ("documents", {"long-prefill-token-threshold": 96}, (1656, 1975), 0.1),
        ("documents", {"num-gpu-blocks-override": 400}, (7593, 9887), 0.1),
        ("closed-loop", {SEQS: 6}, (1116, 1195), 0.1),
        ("llama", {"parallel": 4}, (599, 1116), 0.2),
    ],
    ids=str,
)
def test_changes_that_were_made_on_real_servers_are_predicted(capture, settings, real_ms, within):
    """real_ms is p95 and p99 TTFT after the change, as bench/predictions.py measured them."""
    told = whatif(TUNING / f"{capture}.ttft", settings=settings)
    ttft_ms = told["predicted"]["ttft_ms"]
    assert (ttft_ms["p95"], ttft_ms["p99"]) == pytest.approx(real_ms, rel=within)
    assert has_warning(told, "closed loop of 12") == (capture == "closed-loop")


def test_steps_of_a_size_that_was_rare_are_a_warning():
    assert has_warning(whatif(TUNING / "documents.ttft", settings={BUDGET: 128}), "few steps of")
    assert not has_warning(whatif(TUNING / "documents.ttft", "--load", 1.2), "few steps of")


def test_a_threshold_does_not_make_an_async_engine_look_pipelined():
    (run,) = ttft.report(TUNING / "documents-threshold.ttft", "--quiet")["runs"]
    assert (run["scheduling"], run["warnings"]) == ("async", [])


def test_a_threshold_that_only_slows_each_prompts_own_prefill_gets_advice():
    finding = ttft.report(TUNING / "documents-threshold.ttft", "--quiet")["findings"][0]
    assert finding["id"] == "small_chunks"
    assert finding["change"]["settings"]["long-prefill-token-threshold"] in (0, 192, 384)
