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
    """What the check has found out about all the environments of a study."""

    habits: dict[str, Habits]  # of each arm's training environment
    handling: Handling  # for all of them
    findings: list[Finding]
    recording: dict[str, list[Trace]]


def roles(study: Study, envs: Envs, steps: int = STEPS) -> list[Role]:
    """List a setting's distinct environments, with that of training first."""
    seeds = derive(study.seed, "check", range(SEEDS)).tolist()
    evaluation = study.evaluation

    def scoring(key: Key, spec: EnvSpec) -> Role:
        return Role(key, Probe(reducing(spec, evaluation), evaluation.metric, seeds, steps))

    found = []
    if envs.training != envs.evaluation:  # it scores nothing, so it need not have the metric
        found.append(Role(("env",), Probe(envs.training, "return", seeds, steps)))
    evaluation_key = ("evaluation", "env") if evaluation.env else ("env",)
    found.append(scoring(evaluation_key, envs.evaluation))
    if envs.test != envs.evaluation:
        found.append(scoring(("test", "env"), envs.test))
    for name, spec in envs.variants.items():
        found.append(scoring(("test", "variants", name), spec))
    return found


def check_envs(check: Check, typical: dict[str, Envs], ignores_masks: bool) -> EnvReport:
    """Find the habits of a study's environments. `typical` has those of one setting for each arm."""
    study = check.study
    by_name: dict[str, Habits] = {}
    by_arm: dict[str, Habits] = {}
    handlings = []
    all_findings: list[Finding] = []
    for arm, envs in typical.items():
        for role in roles(study, envs):
            name = name_of(role.probe)
            if name not in by_name:
                habits = _habits_of(role, check, ignores_masks, is_first=not by_name)
                by_name[name] = habits
                spec = role.probe.spec
                handling = habits.handling(spec.instances)
                handlings.append(handling)
                found = findings(habits, handling, spec.instances, has_test_env=bool(study.test.env))
                found += _shorter_limit(spec, habits.impression.time_limit)
                all_findings += _new_among(all_findings, found, role.key)
            by_arm.setdefault(arm, by_name[name])

    if any(habits.impression.slots != study.defaults.traits.slots for habits in by_arm.values()):
        raise BadKey(("env",), "it must make one environment for every arm, or always a VecEnv with as many slots")
    handling = reduce(Handling.joined, handlings)
    _require_as_recorded(check, by_name, handling)
    recording = {name: habits.impression.traces for name, habits in by_name.items() if habits.repeats == "always"}
    return EnvReport(by_arm, handling, all_findings, recording)


def _habits_of(role: Role, check: Check, ignores_masks: bool, is_first: bool) -> Habits:
    """Find one environment's habits. The first one of a new study also decides the study's defaults."""
    review = None
    if check.is_new and is_first:
        review = partial(_require_traits, check.study.defaults.traits)
    with blaming_env(role.key, role.probe.spec, check.study):
        return find_habits(role.probe, check.crashed, ignores_masks, review)


def _require_as_recorded(check: Check, by_name: dict[str, Habits], handling: Handling) -> None:
    """Refuse to go on with a study whose environments no longer give the recorded episodes."""
    for name, recorded in check.recording.items():
        if name in by_name and by_name[name].impression.steps == STEPS:
            replayed = by_name[name].impression.traces
        else:  # the study no longer begins with this form, or its traces may be of other lengths
            replayed = replay(name, recorded, check.study.seed, handling, len(recorded))
        refuse_if_changed(recorded, replayed)


def _require_traits(assumed: Traits, impression: Impression) -> None:
    found = Traits(images=suits_cnn(impression.observation_space), slots=impression.slots)
    if found != assumed:
        raise OtherTraits(found)


def _new_among(earlier: list[Finding], found: list[Finding], key: Key) -> list[Finding]:
    """Keep the findings that no earlier environment had, with `key` as their subject."""
    subject = "" if key == ("env",) else dotted(key)
    known = {finding.text for finding in earlier}
    return [finding._replace(subject=subject) for finding in found if finding.text not in known]


def _shorter_limit(spec: EnvSpec, limit: int) -> list[Finding]:
    if not 0 < limit < (spec.max_episode_steps or 0):
        return []
    text = f"A time limit of {limit:,} steps inside it ends episodes before max_episode_steps does."
    return [Finding(text, warns=True)]
