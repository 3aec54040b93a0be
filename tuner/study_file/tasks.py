"""What each task of a study changes for an arm, and the rules that tasks must keep."""

from collections.abc import Iterator
from contextlib import contextmanager

from tuner.algorithms import Algorithm
from tuner.errors import BadKey, Key, suggest
from tuner.study_file.merging import merge
from tuner.study_file.model import OnTask, Override, Study, Traits, Written
from tuner.study_file.params import clean
from tuner.study_file.space import searched
from tuner.tools.values import Params


def on_task(file: Written, name: str, given: Override, algorithm: Algorithm, inherited: Params, key: Key) -> OnTask:
    """A task's values lie over those of the top level, and an arm's own lie over both.

    `inherited` has those of the task's params that the arm takes.
    """
    task = file.tasks[name]
    for_this_task = given.tasks.get(name, OnTask())
    of_task = _fixed(inherited, algorithm, ("tasks", name, "params"))
    merged = merge(of_task, clean(given.params or {}, algorithm, (*key, "params")))
    params = {param: merged[param] for param in of_task if param in merged and not _has_search(merged[param])}
    params = merge(params, _fixed(for_this_task.params, algorithm, (*key, "tasks", name, "params")))
    choices = (for_this_task.timesteps, given.timesteps, task.timesteps, file.timesteps)
    timesteps = next((steps for steps in choices if steps is not None), None)
    return OnTask(timesteps=timesteps, params=params)


def suited_to(traits: Traits, params: Params, algorithm: Algorithm) -> Params:
    """The values that a task's kind of environment needs, in place of those among `params`."""
    suited: Params = {}
    if traits.slots and not algorithm.is_function:
        suited["seeding"] = "native"
        if "n_envs" in params:
            suited["n_envs"] = traits.slots
    return suited


def check_tasks(file: Written) -> None:
    overrides: dict[Key, Override | None] = {("compare", name): given for name, given in file.compare.items()}
    overrides["baseline",] = file.baseline
    for key, given in overrides.items():
        for name in given.tasks if given else ():
            if name not in file.tasks:
                raise BadKey((*key, "tasks", name), f"the study has no such task. {suggest(name, file.tasks)}".strip())
        if given and given.search.across == "each" and not file.tasks:
            raise BadKey((*key, "search", "across"), "this is for a study that has `tasks`")
    if not file.tasks:
        if file.search.across == "each":
            raise BadKey(("search", "across"), "this is for a study that has `tasks`")
        return
    if all(task.held_out for task in file.tasks.values()):
        raise BadKey(("tasks",), "every task is held out, which leaves none to search on")
    _check_ranges(file)


@contextmanager
def within_task(study: Study, name: str) -> Iterator[None]:
    """Make an error about a study of one task point to that task's key, or else name the task."""
    try:
        yield
    except BadKey as error:
        if not study.tasks:
            raise
        task = study.tasks[name]
        own_keys: dict[Key, object] = {("env",): task.env or not study.env, ("timesteps",): True}
        own_keys |= {("evaluation", "env"): task.evaluation.env, ("test", "env"): task.test.env}
        if any(is_own and error.key[: len(key)] == key for key, is_own in own_keys.items()):
            raise BadKey(("tasks", name, *error.key), error.reason) from None
        raise BadKey(error.key, f"on the task {name}, {error.reason}") from None


def _check_ranges(file: Written) -> None:
    rises = {}
    for name, task in file.tasks.items():
        if task.score_range:
            zero, one = task.score_range
            if zero == one:
                raise BadKey(("tasks", name, "score_range"), "the scores that count as 0 and as 1 must differ")
            rises[name] = zero < one
    for name, is_rising in rises.items():
        if is_rising != next(iter(rises.values())):
            reason = f"this runs the other way than that of {next(iter(rises))}, so one would reward worse scores"
            raise BadKey(("tasks", name, "score_range"), reason)


def _fixed(params: Params, algorithm: Algorithm, key: Key) -> Params:
    cleaned = clean(params, algorithm, key)
    for place, _ in searched(cleaned):
        reason = (
            "a task's params are fixed. To tune each task, search in the top-level params, with search.across: each"
        )
        raise BadKey((*key, *place), reason)
    return cleaned


def _has_search(value: object) -> bool:
    return any(searched(value, ("",)))
