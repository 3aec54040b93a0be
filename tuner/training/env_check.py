"""The part of the check that finds the environments' habits, and whether they are still the same."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import call
from typing import Any, NamedTuple

from tuner.envs.habits import Habits, find_habits
from tuner.envs.metric import reducing
from tuner.envs.probing import Probe
from tuner.envs.remote import in_new_process
from tuner.envs.tracing import first_difference
from tuner.errors import BadKey, Key, dotted
from tuner.jobs import Check
from tuner.records import Handling, Trace
from tuner.seeds import derive
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import Envs, Study
from tuner.training.blame import blaming_env
from tuner.training.findings import Finding, findings

SEEDS = 24
ROUNDING = 1e-5  # another processor or library version may change a step by this much


class Role(NamedTuple):
    """One of a setting's environments, ready to be tried."""

    key: Key  # of the study file, to blame
    probe: Probe


@dataclass(frozen=True)
class EnvReport:
    habits: dict[str, Habits]  # of each arm's training environment
    handling: Handling  # for all of them
    findings: list[Finding]
    recording: dict[str, list[Trace]]


def roles(study: Study, envs: Envs, slow: bool = False) -> list[Role]:
    """The training environment comes first. The metric matters only to those that score."""
    seeds, evaluation = derive(study.seed, "check", range(SEEDS)).tolist(), study.evaluation

    def scoring(key: Key, spec: EnvSpec) -> Role:
        return Role(key, Probe(reducing(spec, evaluation), evaluation.metric, seeds, slow))

    found = [scoring(("evaluation", "env") if evaluation.env else ("env",), envs.evaluation)]
    if envs.training != envs.evaluation:
        found.insert(0, Role(("env",), Probe(envs.training, "return", seeds, slow)))
    if envs.test != envs.evaluation:
        found.append(scoring(("test", "env"), envs.test))
    return found + [scoring(("test", "variants", name), spec) for name, spec in envs.variants.items()]


def check_envs(check: Check, typical: dict[str, Envs], ignores_masks: bool) -> EnvReport:
    """`typical` has one setting's environments for each arm."""
    study, known, by_arm = check.study, dict[str, Habits](), dict[str, Habits]()
    handlings, found = [], list[Finding]()
    for arm, envs in typical.items():
        for key, probe in roles(study, envs):
            name, instances = _name_of(probe), probe.spec.instances
            if name not in known:
                with blaming_env(key, probe.spec, study):
                    known[name] = find_habits(probe, check.crashed, ignores_masks)
                handlings.append(known[name].handling(instances))
                own = findings(known[name], handlings[-1], instances, has_test_env=bool(study.test.env))
                own += _shorter_limit(probe.spec, known[name].impression.time_limit)
                found += _new_among(found, [*own, *_starts(key, known[name].impression.not_from_zero, check)], key)
            by_arm.setdefault(arm, known[name])
    handling = reduce(Handling.joined, handlings)
    recording = {name: habits.impression.traces for name, habits in known.items() if habits.repeats == "always"}
    for name, recorded in check.recording.items():
        _replay(check, name, recorded, known.get(name), handling)
    return EnvReport(by_arm, handling, found, recording)


def _name_of(probe: Probe) -> str:
    """It holds all that is needed to replay the environment."""
    return f"{probe.spec.model_dump_json()}\n{probe.metric}"


def _new_among(earlier: list[Finding], found: list[Finding], key: Key) -> list[Finding]:
    prefix = "" if key == ("env",) else f"{dotted(key)}: "
    new = [each for each in found if not any(other.text.endswith(each.text) for other in earlier)]
    return [each._replace(text=prefix + each.text) for each in new]


def _replay(check: Check, name: str, recorded: list[Trace], habits: Habits | None, handling: Handling) -> None:
    if habits:
        replayed = habits.impression.traces
    else:  # the study has changed, and no longer begins with this form of the environment
        spec, metric = name.split("\n", 1)
        seeds = derive(check.study.seed, "check", range(len(recorded))).tolist()
        probe = Probe(EnvSpec(**json.loads(spec)), metric, seeds, slow=len(recorded) <= 3)
        replayed = where_it_runs(handling)(partial(probe.traces, probe.plays))
    for episode, traces in enumerate(zip(recorded, replayed, strict=False)):
        difference = first_difference(*traces)
        if difference and difference.size > ROUNDING:
            when = f"at step {difference.step}" if difference.step else "from the start"
            raise BadKey(
                ("env",),
                f"the environment has changed since the study began: with the same seed and actions, recorded episode "
                f"{episode + 1} differs {when}. Its code or its data is another, so new runs would not be comparable "
                "with the stored ones. Undo the change, or start a new study with another --out",
            )


def where_it_runs(handling: Handling) -> Callable[[Callable[[], Any]], Any]:
    """What runs an experiment on an environment whose habits are known."""
    return partial(in_new_process, generators=handling.generators) if handling.instances == "isolated" else call


def _shorter_limit(spec: EnvSpec, limit: int) -> list[Finding]:
    if not 0 < limit < (spec.max_episode_steps or 0):
        return []
    return [Finding(f"A time limit of {limit:,} steps inside it ends episodes before max_episode_steps does.", True)]


def _starts(key: Key, fault: str | None, check: Check) -> list[Finding]:
    if fault is None:
        return []
    text = f"{fault}, but SB3 and its saved models count from 0. Add the wrapper tuner:StartAtZero to env.wrappers"
    if not check.format_1:
        raise BadKey(key, text)
    return [Finding(f"In this environment {text}.", in_format_1=f"{fault}, so it got illegal actions")]
