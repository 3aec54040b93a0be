"""What an ablation is about: which arm, and which of its winner's values go back to what."""

from typing import Any

from tuner.algorithms import are_kin
from tuner.analysis import Analysis
from tuner.analysis.ablation_runs import tested_params
from tuner.coordinator.warm_start import all_values
from tuner.errors import InputError, Key, suggest
from tuner.history import History
from tuner.records.ablations import Ablation, TunedValue
from tuner.records.phases import Phase
from tuner.study_file.model import BASELINE, Arm
from tuner.study_file.space import Space, searched, value_at, without_searched
from tuner.tools.text import joined
from tuner.tools.values import Params


def arm_to_ablate(analysis: Analysis, name: str | None) -> str:
    """The arm that the user has named, or else the best tuned one. What cannot be ablated is refused."""
    study = analysis.record.study
    tuned = study.tuned_arms()
    if not analysis.header.finished:
        raise InputError("the study has not finished, so it has no winner. Run it again, or end it with `tuner finish`")
    if study.recheck:
        raise InputError("a recheck compares the trials of another study, so it has no tuned values of its own")
    if not tuned:
        raise InputError("the study tunes nothing, so there is no value to set back")
    if BASELINE not in study.arms:
        raise InputError(
            "the study has no baseline to set values back to. Add `baseline` to its file, and run it again"
        )
    if analysis.pays_to_fail:
        raise InputError("a lost run scores better than any arm, so change evaluation.failure_reward first")
    if name is None:
        name = next(arm for arm in [analysis.recommended, *analysis.ranking, *tuned] if arm and arm in tuned)
    if name not in study.arms:
        raise InputError(f"the study has no arm '{name}'. {suggest(name, tuned)}")
    if name not in tuned:
        raise InputError(f"{name} tunes nothing. Choose from: {', '.join(tuned)}")
    arm = study.arms[name]
    baseline = study.arms[BASELINE]
    if not are_kin(arm.definition, baseline.definition):
        raise InputError(
            f"{name} trains {arm.algorithm}, but the baseline trains {baseline.algorithm}, whose values mean "
            "something else. Name an arm of the baseline's algorithm with --arm"
        )
    if not analysis.scores[name].is_measured:
        raise InputError(f"{name} has no winner with a test score")
    return name


def plan_ablation(history: History, arm: str, repeat: int, implied: dict[str, Params]) -> Ablation:
    """Find the values to set back. `implied` has, by task, those that the baseline gets without naming them."""
    winner = tested_params(history, arm, repeat)
    tasks = {task: _OnTask(history, arm, repeat, task, winner[task], implied[task]) for task in winner}
    values = {}
    unchanged = []
    skipped = []
    for name in sorted({name for own in tasks.values() for name in own.point}):
        value = _tuned_value(name, tasks)
        if value is None:
            skipped.append(name)
        elif value.of_winner == value.of_baseline:
            unchanged.append(name)
        else:
            values[name] = value
    if not values:
        reasons = [f"the winner has the baseline's {joined(unchanged)}"] if unchanged else []
        reasons += [f"the baseline has no value for {joined(skipped)}"] if skipped else []
        raise InputError(f"{arm} has no value to set back: {', and '.join(reasons)}")

    used = [trial.replicates[0] for trial in history.trials_of(Phase.ABLATION) if trial.arm == arm]
    return Ablation(
        repeat,
        winner,
        baseline=tested_params(history, BASELINE, 0),
        unadjusted={task: own.unadjusted for task, own in tasks.items()},
        values=values,
        unchanged=unchanged,
        skipped=skipped,
        fixed=sorted({name for own in tasks.values() for name in own.fixed_differences()}),
        first_replicate=max(used, default=-1) + 1,
    )


class _OnTask:
    """The winner and the baseline, as they are on one task."""

    def __init__(self, history: History, arm: str, repeat: int, task: str, tested: Params, implied: Params) -> None:
        study = history.study
        self._arm = study.arms[arm].on_task(task)
        self._baseline = study.arms[BASELINE].on_task(task)
        self._implied = implied
        self._keys = Space(study.arms[arm].params).keys
        self._of_task = study.arms[arm].tasks[task].params if study.tasks else {}
        of_arm = history.winner(arm, repeat)
        winner = of_arm and of_arm.on(task)
        assert winner and winner.setting is not None
        self.point = history.search(arm, repeat, winner.task)[winner.setting].point
        self.unadjusted = _unadjusted(self._arm, tested, self.point)

    def key_of(self, name: str) -> Key | None:
        """The way to a tuned value in the winner's params. What `suggest` asks for may go by another name there."""
        keys: list[Key] = [(name,), tuple(name.split(".")), ("policy_kwargs", name)]
        if name in self._keys:
            keys.insert(0, self._keys[name])
        return next((key for key in keys if value_at(self.unadjusted, key) is not ...), None)

    def is_tuned(self, name: str) -> bool:
        """A task may fix a parameter that is tuned for the others."""
        return name in self.point and value_at(self._of_task, self._keys.get(name, (name,))) is ...

    def baseline_value(self, key: Key) -> Any:
        """The baseline's value at a key, or Ellipsis if it has none."""
        written = value_at(self._baseline.params, key)
        if written is not ... and key[0] not in self._baseline.definition.alternatives:
            return written
        value = value_at(all_values(self._baseline, self._implied), key)
        # The defaults of a whole mapping, such as policy_kwargs, are what an empty one gives.
        return {} if len(key) == 1 and isinstance(value, dict) else value

    def fixed_differences(self) -> list[str]:
        """The names of what no search chose, and yet is not as in the baseline."""
        names = [key for key in ("algorithm", "timesteps") if getattr(self._arm, key) != getattr(self._baseline, key)]
        tuned = {key[0] for key, _ in searched(self._arm.params)} | self.point.keys()
        for name, value in self._arm.params.items():
            of_baseline = self.baseline_value((name,))
            if name not in tuned and value != (None if of_baseline is ... else of_baseline):
                names.append(name)
        return names


def _tuned_value(name: str, tasks: dict[str, _OnTask]) -> TunedValue | None:
    """A parameter's values on the tasks where it was tuned. None if the baseline lacks one on any of them."""
    key: Key = ()
    of_winner = {}
    of_baseline = {}
    for task, own in tasks.items():
        if not own.is_tuned(name):
            continue
        found = own.key_of(name)
        if found is None or own.baseline_value(found) is ...:
            return None
        key = found
        of_winner[task] = value_at(own.unadjusted, key)
        of_baseline[task] = own.baseline_value(key)
    return TunedValue(list(key), of_winner, of_baseline)


def _unadjusted(arm: Arm, tested: Params, point: Params) -> Params:
    """The winner's params, with each untuned value that its algorithm derives given as the study gave it.

    So n_top follows when n_delta is set back, and a fixed batch_size is no longer cut to the winner's rollout.
    """
    definition = arm.definition
    given = without_searched(arm.params) | point
    params = tested
    for derived in definition.ceilings.keys() - point.keys():
        sources = definition.alternatives if derived in definition.alternatives else (derived,)
        loosened = {name: value for name, value in params.items() if name != derived}
        loosened |= {name: given[name] for name in sources if name in given}
        if definition.adjust(loosened) == tested:  # or else `suggest` has set it
            params = loosened
    return params
