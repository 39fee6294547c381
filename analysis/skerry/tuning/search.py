"""One method's search. Optuna proposes the settings, and its journal is the only record of progress."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import optuna
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from skerry.errors import InputError
from skerry.reading.files import load
from skerry.reading.folders import JOURNAL
from skerry.reading.run import METRICS, Run
from skerry.reading.upgrade import LAUNCH_OPTIONS, is_implied
from skerry.tuning.methods import Method
from skerry.tuning.program import UNUSED, Settings
from skerry.tuning.ranges import Choices, Range
from skerry.tuning.study_file import StudyFile
from skerry.tuning.trial import Result, Trial

SPREAD_TRIALS = 5  # the first ones, which cover each range evenly
TRIALS_PER_RUN = 10  # of the budget. This ends a search whose trials cost next to nothing.
START_ANEW = "restore that, choose another run.out, or start again with --overwrite"


def open_journal(folder: Path) -> JournalStorage:
    folder.mkdir(parents=True, exist_ok=True)
    journal = (folder / JOURNAL).absolute()
    lock = JournalFileSymlinkLock(str(journal))
    backend = JournalFileBackend(str(journal), lock)
    lock.acquire()
    try:
        _drop_broken_end(journal)
    finally:
        lock.release()
    return JournalStorage(backend)


def _drop_broken_end(journal: Path) -> None:
    """A crash can cut a record short, and Optuna can read nothing that is added after such a one."""
    whole_bytes = 0
    with suppress(ValueError):
        for line in journal.read_bytes().split(b"\n")[:-1]:
            json.loads(line)
            whole_bytes += len(line) + 1
    if whole_bytes < journal.stat().st_size:
        os.truncate(journal, whole_bytes)


def _differs(key: str, before: dict[str, str], now: dict[str, str]) -> bool:
    """An option that is newer than the search may have the value that the search had in effect."""
    is_newer = key not in before and is_implied(key, now[key])
    return before.get(key) != now.get(key) and now.get(key) != UNUSED and not is_newer


def clear(folder: Path) -> None:
    """Removes a search, and the runs that it made beside its folder to confirm its winners."""
    if not (folder / JOURNAL).is_file():
        return
    for summary in optuna.get_all_study_summaries(open_journal(folder), include_best_trial=False):
        _remove_runs(folder.parent, summary.user_attrs.get("winner", {}).get("folders", []))
    shutil.rmtree(folder)


def _remove_runs(out: Path, names: list[str]) -> None:
    for folder in (out / Path(name).name for name in names):
        if (folder / METRICS).is_file():
            shutil.rmtree(folder)


def _suggest(trial: optuna.Trial, key: str, values: Range) -> None:
    if isinstance(values, Choices):
        trial.suggest_categorical(key, values.values)
    elif values.is_whole:
        trial.suggest_int(key, int(values.low), int(values.high), log=values.is_log)
    else:
        trial.suggest_float(key, values.low, values.high, log=values.is_log)


def _result(trial: FrozenTrial) -> Result:
    return Result(**trial.user_attrs["result"])


class Search:
    def __init__(
        self, method: Method, study: StudyFile, journal: JournalStorage, say: Callable[[str], None]
    ) -> None:
        self.method = method
        self._study, self._journal, self._say = study, journal, say
        self._optuna = optuna.create_study(storage=journal, study_name=method.name, load_if_exists=True)
        self._require_same("options", self._options())

    def ended(self) -> list[tuple[int, Settings, Result]]:
        trials = self._optuna.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        return [(trial.number, self._settings(trial), _result(trial)) for trial in trials]

    def run(self, worker: int | None) -> None:
        """Goes on until the budget has no room for a whole run. With no `worker`, ends all open trials."""
        for left in self._optuna.get_trials(states=(TrialState.RUNNING,)):
            if worker is None or left.user_attrs.get("worker") == worker:
                self._conduct(left.number)
        while self.method.ranges and self._has_room(self._optuna.trials):
            # Up to version 4.5 at least, Optuna consults the sampler already here.
            self._optuna.sampler = self._sampler(len(self._optuna.trials))
            trial = self._optuna.ask()
            trial.set_user_attr("worker", worker)
            # Two workers may have seen the same room, and the one with the lower number gets it.
            if not self._has_room(self._optuna.trials[: trial.number]):
                self._optuna.tell(trial, state=TrialState.FAIL)
                return
            # A journal that was cut short may have forgotten another trial of this number.
            shutil.rmtree(self.method.trial_folder(trial.number), ignore_errors=True)
            self._optuna.sampler = self._sampler(trial.number)  # another worker may have asked first
            for key, values in self.method.ranges.items():
                _suggest(trial, key, values)
            self._conduct(trial.number)

    def winner(self) -> Settings | None:
        """If no trial met the goal, the one that came closest. None if all of them diverged."""
        if not self.method.ranges:
            return {}
        scored = [
            (result.rank, number, settings)
            for number, settings, result in self.ended()
            if result.score is not None
        ]
        return min(scored)[2] if scored else None

    def record_winner(self, settings: Settings, seeds: list[int]) -> None:
        """Notes the folders that confirming will make, since only those may be removed later."""
        record = self._optuna.user_attrs.get("winner", {"settings": settings, "folders": []})
        folders = [self.method.winner_folder(seed) for seed in seeds]
        if record["settings"] != settings:  # a larger budget has found better ones
            _remove_runs(folders[0].parent, record["folders"])
            record["folders"] = []
        names = record["folders"] + [folder.name for folder in folders if not (folder / METRICS).exists()]
        self._optuna.set_user_attr("winner", {"settings": settings, "folders": names})

    def confirm(self, settings: Settings, seed: int) -> Run:
        return self._checked(self.method.train_winner(seed, settings))

    def _options(self) -> dict[str, str]:
        """All that the trials must share to be compared. Files are compared once a run has read them."""
        plans = self.method.plans
        options = {
            key: " or ".join(dict.fromkeys(plan.get(key, UNUSED) for plan in plans))
            for key in set().union(*plans)
            if not LAUNCH_OPTIONS.fullmatch(key)
            and not any(plan.get(key, "").startswith("/") for plan in plans)
        }
        options |= {f"the range of {key}": str(values) for key, values in self.method.ranges.items()}
        return options | {"the goal": repr(self._study.goal), "tune.seed": str(self._study.seed)}

    def _require_same(self, name: str, now: dict[str, str]) -> None:
        if (before := self._optuna.user_attrs.get(name)) is None:
            self._optuna.set_user_attr(name, now)
        elif changed := sorted(key for key in now.keys() | before.keys() if _differs(key, before, now)):
            raise InputError(
                f"since the search of {self.method.name} began, {', '.join(changed)} changed; {START_ANEW}"
            )

    def _checked(self, run: Run) -> Run:
        by_run = {
            "data.examples",
            *self.method.ranges,
            *(["run.from"] if self.method.listed.trunk is not None else []),
        }
        files = {
            key: text
            for key, text in run.inputs.items()
            if key not in by_run and run.effects.get(key) != "unused"
        }
        self._require_same("inputs", {f"the file of {key}": text for key, text in files.items()})
        return run

    def _has_room(self, trials: list[FrozenTrial]) -> bool:
        """An open trial counts as a whole run, so that the budget is never exceeded."""
        kept = [trial for trial in trials if trial.state != TrialState.FAIL]
        spent = sum(_result(trial).cost if trial.state.is_finished() else 1 for trial in kept)
        return spent + 1 <= self._study.budget + 1e-9 and len(kept) < TRIALS_PER_RUN * self._study.budget

    def _sampler(self, number: int) -> BaseSampler:
        """It follows from the trial's place alone, so a restart changes no proposal."""
        earlier = [trial for trial in self._optuna.trials[:number] if trial.state != TrialState.FAIL]
        seed = int(np.random.SeedSequence([self._study.seed, len(earlier)]).generate_state(1)[0])
        if len(earlier) < SPREAD_TRIALS:  # a Latin hypercube, which is the same for every method
            spread = {}
            for key, values in self.method.ranges.items():
                draw = np.random.default_rng([self._study.seed, *hashlib.sha256(key.encode()).digest()])
                spread[key] = values.at(
                    float(draw.permutation(SPREAD_TRIALS)[len(earlier)] + 0.5) / SPREAD_TRIALS
                )
            return PartialFixedSampler(spread, RandomSampler(seed))
        if earlier[-1].user_attrs.get("is_repeat"):  # among few choices, TPE would propose the best for ever
            return RandomSampler(seed)
        return TPESampler(n_startup_trials=2, multivariate=True, constant_liar=True, seed=seed)

    def _settings(self, trial: FrozenTrial) -> Settings:
        return {key: values.text(trial.params[key]) for key, values in self.method.ranges.items()}

    def _conduct(self, number: int) -> None:
        frozen = self._optuna.trials[number]
        if frozen.params.keys() != self.method.ranges.keys():  # a kill came while they were being drawn
            self._optuna.tell(number, state=TrialState.FAIL)
            return
        study_id = self._journal.get_study_id_from_name(self.method.name)
        trial = optuna.Trial(
            self._optuna, self._journal.get_trial_id_from_study_id_trial_number(study_id, number)
        )
        settings = self._settings(frozen)
        repeated = next((result for _, same, result in self.ended() if same == settings), None)
        result = self._train(number, settings) if repeated is None else replace(repeated, steps=0, cost=0)
        trial.set_user_attr("is_repeat", repeated is not None)
        trial.set_user_attr("result", asdict(result))
        if result.value is not None:
            self._optuna.tell(number, result.value)
        else:  # TPE ranks these after the complete ones: by rung, then by score, and last if they have none
            if result.score is not None and result.rung not in frozen.intermediate_values:
                trial.report(result.score, result.rung)
            self._optuna.tell(number, state=TrialState.PRUNED)
        shutil.rmtree(self.method.trial_folder(number) / "checkpoints", ignore_errors=True)
        if repeated is None:
            value = "" if result.value is None else f", {result.value:.5g}"
            end = f"{result.outcome} after {result.steps:,} steps{value}"
            self._say(f"trial {number}: {describe(settings)}: {end}")

    def _train(self, number: int, settings: Settings) -> Result:
        folder = self.method.trial_folder(number)

        def train_to(step: int) -> Run:
            # A run that rests at run.stop-after would go past it if it were started again.
            try:
                run = load(folder)
            except InputError:  # it is new, or its metrics are damaged
                run = None
                if (folder / METRICS).exists() and not any(folder.glob("checkpoints/step-*")):
                    shutil.rmtree(folder)  # with no checkpoint to restore them from, it is trained again
            if run is None or not (run.status in ("finished", "diverged") or step in run.evaluations.index):
                run = self.method.train_trial(number, settings, step)
            return self._checked(run)

        def others() -> list[Result]:
            return list({describe(same): result for _, same, result in reversed(self.ended())}.values())

        try:
            return Trial(self.method.span(settings), self._study.goal, train_to, others).conduct()
        except InputError as error:
            # Some settings may not go together. If none has worked for a while, the fault is elsewhere.
            outcomes = [result.outcome for _, _, result in self.ended()]
            if (folder / METRICS).exists() or outcomes == ["refused"] * (SPREAD_TRIALS - 1):
                raise
            warnings.warn(f"the program refused {describe(settings)}: {error}", stacklevel=2)
            return Result("refused")


def describe(settings: Settings) -> str:
    return ", ".join(f"{key} = {text}" for key, text in settings.items())
