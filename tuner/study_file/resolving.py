"""From what a file says to a complete study: the defaults, and what each arm inherits."""

import inspect
from collections.abc import Callable
from typing import Any

from tuner.algorithms import BUILT_IN, Algorithm, extras_among
from tuner.errors import BadKey, InputError, Key, below
from tuner.records.scoring import are_finite
from tuner.study_file.kinship import Kinship
from tuner.study_file.merging import merge
from tuner.study_file.model import (
    BASELINE,
    MAIN,
    MAX_EPISODES_PER_PHASE,
    MAX_RUNS,
    Arm,
    Defaults,
    EvaluationSection,
    OnTask,
    Override,
    Shared,
    Study,
    Traits,
    Written,
    key_of,
)
from tuner.study_file.params import check_together, clean
from tuner.study_file.pretrained import hash_of, stored_params
from tuner.study_file.space import Space, is_searched, searched, without_searched
from tuner.study_file.tasks import check_tasks, on_task, suited_to, within_task
from tuner.tools.files import ModelFiles
from tuner.tools.values import Named, Params, validate
from tuner.usercode import modules
from tuner.usercode.references import Call, as_reference

_KEYS_WITH_DEFAULTS = {"seed", "engine", "search", "evaluation", "test", "agent", "limits"}
ReadModel = Callable[[str], ModelFiles]  # takes a path as it is written


def todays_keys() -> dict[str, Any]:
    return Written(algorithm="").model_dump(include=_KEYS_WITH_DEFAULTS)


def resolve(written: Written, earlier: Defaults, uses_default_ranges: bool, read_model: ReadModel) -> Study:
    """`earlier` has the defaults that a stored study began with. Today's serve for whatever it lacks."""
    keys = merge(todays_keys(), earlier.keys, in_params=False)
    file = validate(Written, merge(keys, written.model_dump(exclude_unset=True), in_params=False), ())
    if file.limits.time and "runs" not in written.search.model_fields_set:  # so only the clock ends the search
        most = min(MAX_RUNS, MAX_EPISODES_PER_PHASE // file.evaluation.episodes)
        file = file.model_copy(update={"search": file.search.model_copy(update={"runs": most})})
    first_arms = earlier.arms or list(file.compare) or [MAIN]
    defaults = earlier.model_copy(deep=True, update={"keys": keys, "arms": first_arms})
    check_tasks(file)
    maker = _Arms(file, defaults, uses_default_ranges, read_model)
    arms = maker.all()
    shared = {key: getattr(file, key) for key in Shared.model_fields}
    clock_sets_seeds = bool(file.limits.time) and "seeds" not in written.test.model_fields_set
    study = Study(
        **shared,
        arms=arms,
        defaults=defaults,
        clock_sets_seeds=clock_sets_seeds,
        pretrained={path: hash_of(files) for path, files in maker.pretrained.items()},
        pretrained_files=maker.pretrained,
    )
    for task in study.task_names():
        _check_arms(study, task, {name: key_of(name) if file.compare or name == BASELINE else () for name in arms})
    _check_budget(study)
    _check_scoring(study.evaluation)
    if study.agent.episodes and all(arm.definition.is_function for arm in arms.values()):
        raise BadKey(("agent", "episodes"), "a training function leaves no models, so there is no agent to score")
    return study


class _Arms:
    """Makes the arms of a file, and adds the defaults that they take to `defaults`."""

    def __init__(self, file: Written, defaults: Defaults, uses_default_ranges: bool, read_model: ReadModel) -> None:
        self.pretrained: dict[str, ModelFiles] = {}
        self._read_model = read_model
        self._file = file
        self._defaults = defaults
        self._uses_default_ranges = uses_default_ranges
        self._kinship = Kinship(file, defaults)
        self._top = self._kinship.top

    def all(self) -> dict[str, Arm]:
        file = self._file
        if BASELINE in file.compare:
            raise BadKey(("compare", BASELINE), "this name is taken; use the top-level key `baseline`")
        arms = {name: self._arm(given or Override(), ("compare", name)) for name, given in file.compare.items()}
        arms = arms or {MAIN: self._arm(Override(), ())}
        if file.baseline or self._implies_baseline():
            arms[BASELINE] = self._arm(file.baseline or Override(), (BASELINE,))
        return arms

    def _implies_baseline(self) -> bool:
        if BASELINE in self._file.model_fields_set or self._top.is_function:
            return False
        return bool(self._file.suggest or Space(self._inherited(self._top, self._usual_timesteps(None))))

    def _arm(self, given: Override, key: Key) -> Arm:
        algorithm = self._kinship.algorithm_of(given)
        timesteps = self._usual_timesteps(given.timesteps)
        own = clean(given.params or {}, algorithm, (*key, "params"))
        inherited = self._inherited(algorithm, timesteps)
        inherits_suggest = (
            key != (BASELINE,) and self._kinship.inherits(algorithm) and "suggest" not in given.model_fields_set
        )
        if key == (BASELINE,):
            if given.suggest:
                raise BadKey((*key, "suggest"), "the baseline is not tuned; give it fixed params")
            inherited = _for_the_baseline(inherited, algorithm, self._defaults.format_1)
            for place, _ in searched(own):
                raise BadKey((*key, "params", *place), "the baseline is not tuned; give it a fixed value")
        defaults = self._defaults.params.setdefault(algorithm.name, _default_params(algorithm, self._defaults.traits))
        written = merge(inherited, own)
        if path := extras_among(written, algorithm.name).get("pretrained"):
            with below((*key, "params")):
                defaults = merge(defaults, self._params_of_pretrained(path, algorithm, written, bool(timesteps)))
        arm = Arm(
            algorithm=algorithm.name,
            family=algorithm.family,
            timesteps=timesteps,
            engine=given.engine or self._file.engine,
            params=merge(defaults, written),
            suggest=self._file.suggest if inherits_suggest else given.suggest,
            across=given.search.across or self._file.search.across,
        )
        tasks = {name: self._on_task(name, arm, given, algorithm, written, key) for name in self._file.tasks}
        return arm.model_copy(update={"tasks": tasks})

    def _usual_timesteps(self, own: int | None) -> int | None:
        """What the default ranges are made for. With tasks, and none at the top level, it is that of the first."""
        if own is not None:
            return own
        of_tasks = [task.timesteps or self._file.timesteps or 0 for task in self._file.tasks.values()]
        return self._file.timesteps if self._file.timesteps is not None else next(filter(None, of_tasks), None)

    def _on_task(self, name: str, arm: Arm, given: Override, algorithm: Algorithm, written: Params, key: Key) -> OnTask:
        inherited = self._kinship.passed_on(self._file.tasks[name].params, algorithm)
        own = on_task(self._file, name, given, algorithm, inherited, key)
        params = merge(suited_to(self._defaults.task_traits.get(name, Traits()), arm.params, algorithm), own.params)
        if path := extras_among(params, algorithm.name).get("pretrained"):
            with below(("tasks", name, "params")):
                stored = self._params_of_pretrained(path, algorithm, written | params, bool(own.timesteps))
            params = merge({param: value for param, value in stored.items() if param not in written}, params)
        return OnTask(timesteps=own.timesteps, params=params)

    def _params_of_pretrained(self, path: Any, algorithm: Algorithm, written: Params, trains: bool) -> Params:
        """The model's own values take the place of the algorithm's defaults."""
        if not isinstance(path, str):
            raise BadKey(("pretrained",), "this cannot be searched; to compare models, give each an arm")
        try:
            if path not in self.pretrained:
                self.pretrained[path] = self._read_model(path)
            stored = stored_params(self.pretrained[path], algorithm, written, trains)
        except InputError as error:
            raise BadKey(("pretrained",), str(error)) from None
        if self._defaults.traits.slots:  # the VecEnv has its own of these
            return {name: value for name, value in stored.items() if name not in ("n_envs", "normalize")}
        return stored

    def _inherited(self, algorithm: Algorithm, timesteps: int | None) -> Params:
        params: Params = {}
        if self._uses_default_ranges:
            params = clean(self._ranges(algorithm, timesteps), algorithm, ())
        written = self._kinship.passed_on(self._file.params, algorithm)
        return merge(params, clean(written, algorithm, ("params",)))

    def _ranges(self, algorithm: Algorithm, timesteps: int | None) -> Params:
        """The default ranges. A class has none of its own, and takes those of a parent that the file names too."""
        todays = default_ranges(algorithm, timesteps or 0, self._defaults.traits)
        if self._kinship.meets_parent(algorithm):
            of_parent = self._ranges(BUILT_IN[algorithm.family], timesteps)
            todays = {name: value for name, value in of_parent.items() if name in algorithm.parameters}
        return self._defaults.ranges.setdefault(f"{algorithm.name} {timesteps}", todays)


def default_ranges(algorithm: Algorithm, timesteps: int, traits: Traits) -> Params:
    ranges = algorithm.ranges(timesteps)
    if traits.images:
        ranges = algorithm.for_images(ranges)
    if traits.slots:  # its function decides how many there are, and whether they are normalised
        ranges = {name: value for name, value in ranges.items() if name not in ("n_envs", "normalize")}
    return ranges


def _default_params(algorithm: Algorithm, traits: Traits) -> Params:
    defaults = algorithm.defaults()
    if traits.slots and "seeding" in defaults:
        defaults["seeding"] = "native"
    if traits.slots and "n_envs" in defaults:
        defaults["n_envs"] = traits.slots
    if traits.images and "buffer_size" in defaults:  # a million frames take 56 GB
        defaults["buffer_size"] = 100_000
    return defaults


def _check_slots(arm: Arm, slots: int, key: Key) -> None:
    if arm.params["seeding"] != "native":
        reason = "a VecEnv resets its own slots, so no scheme can choose their episodes' seeds. Remove this key"
        raise BadKey((*key, "params", "seeding"), reason)
    if arm.params.get("n_envs", slots) != slots and not arm.definition.plays_candidates:
        raise BadKey((*key, "params", "n_envs"), f"the environment is a VecEnv with {slots} slots. Remove this key")


def _for_the_baseline(params: Params, algorithm: Algorithm, format_1: bool) -> Params:
    """The fixed values. A wrapper or callback gets its own defaults for the others, or is left out if it has none."""
    if algorithm.is_function or format_1:
        return without_searched(params)
    fixed = without_searched(params, _stands_without)
    for name in extras_among(params, algorithm.name).keys() & {"env_wrapper", "callback"}:
        if is_searched(params[name]) or not next(searched(params[name], (name,)), None):
            continue
        listed = params[name] if isinstance(params[name], list) else [params[name]]
        entries = validate(Named, [entry for entry in listed if not is_searched(entry)], ("params", name))
        first = ["env"] if name == "env_wrapper" else []
        kept = [(cls, without_searched(kwargs, _stands_without)) for entry in entries for cls, kwargs in entry.items()]
        fixed[name] = [{cls: kwargs} for cls, kwargs in kept if _can_call(cls, first, kwargs)]
    return fixed


def _stands_without(name: str, rest: Params) -> bool:
    """Whether a mapping still means something once its searched parts are gone. SB3 takes a missing `pi` for none."""
    if isinstance(call := as_reference(rest), Call):
        return _can_call(call.name, [], call.kwargs)
    return name != "net_arch"


def _can_call(name: str, first: list[str], kwargs: Params) -> bool:
    try:
        inspect.signature(modules.load(name)).bind(*first, **kwargs)
    except (TypeError, ValueError):  # a name that cannot be imported is reported for the arm that has it
        return False
    return True


def _check_arms(study: Study, task: str, keys: dict[str, Key]) -> None:
    own = study.for_task(task)
    for name, arm in own.arms.items():
        key = keys[name]
        with within_task(study, task):
            if arm.definition.is_function:
                _check_function(arm, own, key)
                continue
            if own.defaults.traits.slots:
                _check_slots(arm, own.defaults.traits.slots, key)
            _check_agent(arm, own, key)


def _check_function(arm: Arm, file: Study, key: Key) -> None:
    def refuse(*place: str | int) -> BadKey:
        return BadKey(place, f"does not apply to the training function {arm.algorithm}")

    if file.search.prune:
        raise refuse("search", "prune")
    if file.evaluation.metric != "return":
        raise refuse("evaluation", "metric")
    if file.evaluation.reduce != "last":
        raise refuse("evaluation", "reduce")
    if file.evaluation.env or file.test.env:
        raise refuse("evaluation" if file.evaluation.env else "test", "env")
    if file.evaluation.record:
        raise refuse("evaluation", "record")
    if file.evaluation.at != "last":
        raise refuse("evaluation", "at")
    if not file.evaluation.deterministic:
        raise refuse("evaluation", "deterministic")
    if file.test.variants:
        raise refuse("test", "variants")
    if file.test.engine != "same":
        raise refuse("test", "engine")
    if arm.engine != "auto":
        raise refuse(*key, "engine")


def _check_agent(arm: Arm, file: Study, key: Key) -> None:
    if file.env is None:
        raise BadKey(("env",), "this key is required")
    if arm.timesteps is None:
        raise BadKey(("timesteps",), "this key is required")
    if arm.timesteps == 0 and (arm.is_tuned or not arm.params.get("pretrained")):
        raise BadKey(
            (*key, "timesteps"), "0 is only for a params.pretrained model that is scored as it is, with no search"
        )
    try:
        check_together(arm)
    except BadKey as error:
        reason = error.reason
        if key == (BASELINE,):
            reason += " in the baseline, which has the algorithm's defaults for what is searched"
        raise BadKey((*key, "params", *error.key), reason) from None


def _check_scoring(evaluation: EvaluationSection) -> None:
    if evaluation.metric == "return" and evaluation.reduce not in ("last", "sum"):
        raise BadKey(
            ("evaluation", "reduce"), "a return is the sum of rewards; name a key of info as evaluation.metric"
        )
    if not are_finite([evaluation.failure_reward or 0]):
        raise BadKey(("evaluation", "failure_reward"), "must lie between -1e100 and 1e100, or the statistics overflow")


def _check_budget(study: Study) -> None:
    search = study.search
    seeds = search.runs_per_trial
    finalists = search.finalists or 0
    if seeds > search.runs:
        raise BadKey(("search", "seeds_per_trial"), f"{seeds} is above search.runs, which is {search.runs}")
    needed = finalists * (seeds + 1)
    if needed > search.runs:
        reason = f"trying and racing {finalists} finalists needs search.runs of {needed} or more"
        raise BadKey(("search", "finalists"), reason)
    if max(search.runs, study.test.seeds * search.repeats) * study.evaluation.episodes > MAX_EPISODES_PER_PHASE:
        reason = f"runs times episodes is above the limit of {MAX_EPISODES_PER_PHASE:,} for one phase"
        raise BadKey(("evaluation", "episodes"), reason)
