"""The part of the check that is about the environments: their habits, and whether they are still the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from traceback import walk_tb

import gymnasium as gym

from tuner.envs.habits import Habits, find_habits
from tuner.envs.probing import Probe
from tuner.envs.tracing import first_difference
from tuner.errors import BadKey, InputError, Key, dotted, suggest
from tuner.jobs import Check
from tuner.records import Handling, Trace
from tuner.seeds import derive
from tuner.study_file.model import EnvSpec, Study
from tuner.training.evaluation import metric_of
from tuner.training.findings import Finding, findings

SEEDS = 24
ROUNDING = 1e-5  # another processor or library version may change a step by this much


@dataclass(frozen=True)
class EnvReport:
    habits: Habits  # of the training environment
    handling: Handling  # for all of them
    findings: list[Finding]
    recording: dict[str, list[Trace]]


def check_envs(check: Check, ignores_masks: bool) -> EnvReport:
    study = check.study
    assert study.env is not None
    specs: dict[Key, EnvSpec] = {("env",): study.env}
    specs |= {("test", "variants", name): spec for name, spec in study.variant_envs().items()}
    habits, handlings, found, recording = [], [], list[Finding](), {}
    for key, spec in specs.items():
        probe = Probe(spec, study.evaluation.metric, derive(study.seed, "check", range(SEEDS)).tolist())
        with blaming_env(key, spec, study):
            habits.append(find_habits(probe, check.crashed, ignores_masks))
        look = habits[-1].look
        _refuse_change(key, check.recording.get(dotted(key), []), look.traces)
        _check_metric(look.last_info, study.evaluation.metric)
        handlings.append(habits[-1].handling(spec.instances))
        own = [*findings(habits[-1], handlings[-1], spec.instances), *_starts(key, look.not_from_zero, check)]
        known = [each.text for each in found]
        prefix = f"{dotted(key)}: " if found else ""
        found += [each._replace(text=prefix + each.text) for each in own if each.text not in known]
        if habits[-1].repeats == "always":
            recording[dotted(key)] = look.traces
    return EnvReport(habits[0], _strictest(handlings), found, recording)


@contextmanager
def blaming_env(key: Key, spec: EnvSpec, study: Study) -> Iterator[None]:
    """For the errors that say that the study names its environment wrongly."""
    try:
        yield
    except BadKey as error:
        raise BadKey(key if error.key == ("env",) else error.key, error.reason) from None
    except gym.error.UnregisteredEnv:
        own = "Name your own as module:id or module:Class."
        hint = suggest(spec.id.rpartition(":")[2], gym.registry, otherwise=own)
        raise BadKey(key, f"Gymnasium has no '{spec.id}'. {hint}") from None
    except FileNotFoundError as error:
        if not isinstance(error.filename, str | Path) or Path(error.filename).is_absolute():
            raise
        places = [place for place in study.module_paths if Path(place, error.filename).exists()]
        remedy = f"Start from {places[0]}" if places else "Start from the folder that has it"
        raise BadKey(key, f"it opens {error.filename}, which is not in {Path.cwd()}. {remedy}") from None
    except (InputError, gym.error.Error, ImportError, TypeError) as error:
        if not (isinstance(error, InputError) or _while_building(error)):
            raise
        raise BadKey(key, f"cannot build {spec.id}: {' '.join(str(error).split())}") from None


def _while_building(error: Exception) -> bool:
    return any(frame.f_code.co_name in ("build_env", "home_modules") for frame, _ in walk_tb(error.__traceback__))


def _refuse_change(key: Key, recorded: list[Trace], replayed: list[Trace]) -> None:
    for episode, traces in enumerate(zip(recorded, replayed, strict=False)):
        difference = first_difference(*traces)
        if difference and difference.size > ROUNDING:
            when = f"at step {difference.step}" if difference.step else "from the start"
            raise BadKey(
                key,
                f"the environment has changed since the study began: with the same seed and actions, recorded episode "
                f"{episode + 1} differs {when}. Its code or its data is another, so new runs would not be comparable "
                "with the stored ones. Undo the change, or start a new study with another --out",
            )


def _check_metric(last_info: dict[str, float | None] | None, metric: str) -> None:
    if metric == "return" or last_info is None:
        return
    try:
        metric_of(last_info, metric)
    except ValueError as error:
        raise BadKey(("evaluation", "metric"), str(error)) from None
    except TypeError:
        raise BadKey(("evaluation", "metric"), f"info['{metric}'] is not a number") from None


def _starts(key: Key, fault: str | None, check: Check) -> list[Finding]:
    if fault is None:
        return []
    text = f"{fault}, but SB3 and its saved models count from 0. Add the wrapper tuner:StartAtZero to env.wrappers"
    if not check.format_1:
        raise BadKey(key, text)
    return [Finding(f"In this environment {text}.", in_format_1=f"{fault}, so it got illegal actions")]


def _strictest(handlings: list[Handling]) -> Handling:
    """One that is right for each of the environments. The first is the one that trains."""
    return replace(
        handlings[0],
        generators=tuple(dict.fromkeys(name for each in handlings for name in each.generators)),
        instances=max((each.instances for each in handlings), key=["many", "one", "isolated"].index),
        remembers=any(each.remembers for each in handlings),
        alone=any(each.alone for each in handlings),
        cast_observations=any(each.cast_observations for each in handlings),
    )
