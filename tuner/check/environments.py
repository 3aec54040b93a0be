"""The part of the check that finds the environments' habits, and whether they are still the same."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from tuner.check.blame import blaming_env
from tuner.check.findings import Finding, findings
from tuner.check.recording import name_of, refuse_if_changed, replay
from tuner.envs.metric import reducing
from tuner.envs.spaces import suits_cnn
from tuner.errors import BadKey, Key, dotted
from tuner.jobs import Check, OtherTraits
from tuner.probing.experiments import STEPS, Impression, Probe
from tuner.probing.habits import Habits, find_habits
from tuner.records.handling import Handling, Trace
from tuner.records.seeds import derive
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import Envs, Study, Traits

SEEDS = 24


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


def roles(study: Study, envs: Envs, steps: int = STEPS) -> list[Role]:
    """The training environment comes first. The metric matters only to those that score."""
    seeds, evaluation = derive(study.seed, "check", range(SEEDS)).tolist(), study.evaluation

    def scoring(key: Key, spec: EnvSpec) -> Role:
        return Role(key, Probe(reducing(spec, evaluation), evaluation.metric, seeds, steps))

    found = [scoring(("evaluation", "env") if evaluation.env else ("env",), envs.evaluation)]
    if envs.training != envs.evaluation:
        found.insert(0, Role(("env",), Probe(envs.training, "return", seeds, steps)))
    if envs.test != envs.evaluation:
        found.append(scoring(("test", "env"), envs.test))
    return found + [scoring(("test", "variants", name), spec) for name, spec in envs.variants.items()]


def check_envs(check: Check, typical: dict[str, Envs], ignores_masks: bool) -> EnvReport:
    """`typical` has one setting's environments for each arm."""
    study, known, by_arm = check.study, dict[str, Habits](), dict[str, Habits]()
    handlings, found = [], list[Finding]()
    for arm, envs in typical.items():
        for key, probe in roles(study, envs):
            name, instances = name_of(probe), probe.spec.instances
            if name not in known:
                with blaming_env(key, probe.spec, study):
                    is_first = check.is_new and not known
                    review = partial(_require_traits, study.defaults.traits) if is_first else None
                    known[name] = find_habits(probe, check.crashed, ignores_masks, review)
                handlings.append(known[name].handling(instances))
                own = findings(known[name], handlings[-1], instances, has_test_env=bool(study.test.env))
                own += _shorter_limit(probe.spec, known[name].impression.time_limit)
                found += _new_among(found, own, key)
            by_arm.setdefault(arm, known[name])
    if len({habits.impression.slots for habits in by_arm.values()} | {study.defaults.traits.slots}) > 1:
        raise BadKey(("env",), "it must make one environment for every arm, or always a VecEnv with as many slots")
    handling = reduce(Handling.joined, handlings)
    recording = {name: habits.impression.traces for name, habits in known.items() if habits.repeats == "always"}
    for name, recorded in check.recording.items():
        if name in known and known[name].impression.steps == STEPS:
            replayed = known[name].impression.traces
        else:  # the study no longer begins with this form of the environment, or its traces may be of other lengths
            replayed = replay(name, recorded, study.seed, handling, len(recorded))
        refuse_if_changed(recorded, replayed)
    return EnvReport(by_arm, handling, found, recording)


def _require_traits(assumed: Traits, look: Impression) -> None:
    found = Traits(images=suits_cnn(look.observation_space), slots=look.slots)
    if found != assumed:
        raise OtherTraits(found)


def _new_among(earlier: list[Finding], found: list[Finding], key: Key) -> list[Finding]:
    subject = "" if key == ("env",) else dotted(key)
    known = {finding.text for finding in earlier}
    return [finding._replace(subject=subject) for finding in found if finding.text not in known]


def _shorter_limit(spec: EnvSpec, limit: int) -> list[Finding]:
    if not 0 < limit < (spec.max_episode_steps or 0):
        return []
    return [Finding(f"A time limit of {limit:,} steps inside it ends episodes before max_episode_steps does.", True)]
