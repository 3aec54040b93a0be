"""The part of the check that compares the forms of an environment: do they fit, and do they score alike?"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tuner.check.blame import blaming_env
from tuner.check.environments import EnvReport, Role, roles
from tuner.check.recording import where_it_runs
from tuner.envs.metric import reducing
from tuner.envs.true_task import for_scoring
from tuner.errors import BadKey
from tuner.probing.experiments import Glance
from tuner.study_file.envs import EnvSpec, Overlay, wrapper_name
from tuner.study_file.model import Envs, Study
from tuner.tools.text import joined
from tuner.training.self_pay import ROUNDING, pays_itself, remedy, twins


class Forms:
    """The environments of the settings that the check tries. Each distinct one is played once."""

    def __init__(self, study: Study, report: EnvReport, by_arm: dict[str, list[Envs]]) -> None:
        self._study, self._run = study, where_it_runs(report.handling)
        self._steps = min(habits.impression.steps for habits in report.habits.values())
        self._repeats = all(habits.repeats == "always" for habits in report.habits.values())
        self._by_arm, settings = by_arm, [envs for own in by_arm.values() for envs in own]
        self._settings = [envs for index, envs in enumerate(settings) if envs not in settings[:index]]
        self._glances: dict[tuple[str, str], Glance] = {}

    def warnings(self) -> list[str]:
        """It refuses what cannot work."""
        if len(self._settings) == len(self._roles(self._settings[0])) == 1:
            return []
        for envs in self._settings:
            training, *others = self._roles(envs)
            trained = self._glance(training)
            for role in others:
                _refuse_other_spaces(role, trained, self._glance(role))
        if self._study.search.prune and (names := self._rewarding()):
            reason = (
                f"pruning compares training returns, but searching {joined(names)} changes the reward. Turn pruning off"
            )
            raise BadKey(("search", "prune"), reason)
        return list(dict.fromkeys([*self._dropped_wrappers(), *self._cheats()]))

    def _roles(self, envs: Envs) -> list[Role]:
        return roles(self._study, envs, self._steps)

    def _glance(self, role: Role) -> Glance:
        name = role.probe.spec.model_dump_json(), role.probe.metric
        if name not in self._glances:
            with blaming_env(role.key, role.probe.spec, self._study):
                self._glances[name] = self._run(role.probe.glance)
        return self._glances[name]

    def _look_at(self, spec: EnvSpec, scoring: bool) -> Glance:
        role = self._roles(Envs(spec, spec, spec, {}))[0]
        if scoring:
            probe = replace(role.probe, spec=reducing(for_scoring(spec), self._study.evaluation))
        else:
            probe = replace(role.probe, spec=spec, metric="return")
        return self._glance(Role(role.key, probe))

    def _moving(self, specs: list[EnvSpec], differ: Callable[[EnvSpec, EnvSpec], bool]) -> list[str]:
        """The arguments and wrappers whose differences among `specs` make two forms of the environment `differ`."""
        found: list[str] = []
        for spec in specs[1:]:
            for name, twin in twins(spec, specs[0]):
                # Two settings' arguments need not work together, and then they show nothing.
                with suppress(Exception):
                    if name not in found and differ(spec, twin):
                        found.append(name)
        return found

    def _scores_differ(self, a: EnvSpec, b: EnvSpec, scoring: bool = True, in_same_episode: bool = False) -> bool:
        """For equal actions. Without seeds that cannot be ruled out, and no two episodes are the same."""
        if not self._repeats:
            return not in_same_episode
        by_metric = scoring and self._study.evaluation.metric != "return"
        of_a, of_b = self._look_at(a, scoring), self._look_at(b, scoring)
        scores = [np.array(each.metrics if by_metric else each.returns, float) for each in (of_a, of_b)]
        differ = ~np.isclose(scores[0], scores[1], rtol=ROUNDING, atol=0, equal_nan=True)
        if in_same_episode:
            differ &= np.equal(of_a.shown, of_b.shown)
        return bool(differ.any())

    def _rewarding(self) -> list[str]:
        """Only the settings of one search are pruned against each other, so a compared argument does no harm."""
        searches = ([envs.training for envs in own] for own in self._by_arm.values())
        rewards_differ = partial(self._scores_differ, scoring=False)
        return list(dict.fromkeys(name for specs in searches for name in self._moving(specs, rewards_differ)))

    def scored_forms(self) -> tuple[str, ...]:
        """The JSON of the forms against which runs try their own actions. Random ones may never reach a reward."""
        specs = dict.fromkeys(envs.evaluation.model_dump_json() for envs in self._settings)
        return tuple(specs) if len(specs) > 1 and self._repeats else ()

    def _cheats(self) -> Iterator[str]:
        """A written evaluation.env says that the user means what is scored, so then nothing is refused."""
        assert self._study.env is not None
        overlay = self._study.evaluation.env
        if overlay == Overlay():
            return
        specs = [envs.evaluation for envs in self._settings]
        if overlay is None and (names := self._moving(specs, partial(self._scores_differ, in_same_episode=True))):
            raise BadKey(("evaluation", "env"), pays_itself(names, specs, self._study.env))
        if names := self._moving(specs, self._scores_differ):
            changes = "changes" if self._repeats else "may change"
            yield (
                f"Searching or comparing {joined(names)} {changes} the score of the very same actions, so the winner "
                "may simply be the setting that has the easiest task. To score all settings on one task, add this line "
                f"with the values of your true task. evaluation.env: {remedy(names, specs, self._study.env, overlay)}"
            )

    def _dropped_wrappers(self) -> Iterator[str]:
        if not self._repeats:
            return
        tried = set()
        for envs in self._settings:
            for key, scored in {"evaluation.env": envs.evaluation, "test.env": envs.test}.items():
                kept = {wrapper_name(each) for each in scored.wrappers}
                for dropped in (each for each in envs.training.wrappers if wrapper_name(each) not in kept):
                    name = next(iter(dropped))
                    if name.endswith("NormalizeObservation"):
                        _refuse_if_not_last(dropped, envs.training, scored, key)
                    if name in tried or name.endswith("NormalizeObservation"):
                        continue
                    tried.add(name)
                    others = [each for each in envs.training.wrappers if each is not dropped]
                    specs = envs.training, envs.training.model_copy(update={"wrappers": others})
                    if len({tuple(self._look_at(spec, scoring=False).shown) for spec in specs}) > 1:
                        yield (
                            f"{key} drops the wrapper {name}, which changes the observations. The agent is then scored "
                            f"on observations that it never trained on. To keep it, list its name in {key}.wrappers."
                        )


def _refuse_if_not_last(normalizer: dict[str, Any], training: EnvSpec, scored: EnvSpec, key: str) -> None:
    """The agent keeps its NormalizeObservation. Where an environment lacks it, it goes around all the wrappers."""
    later = training.wrappers[training.wrappers.index(normalizer) + 1 :]
    if kept := {wrapper_name(wrapper) for wrapper in later} & {wrapper_name(wrapper) for wrapper in scored.wrappers}:
        reason = f"it keeps {min(kept)} but drops the NormalizeObservation inside that. List both, in that order"
        raise BadKey((*key.split("."), "wrappers"), reason)


def _refuse_other_spaces(role: Role, trained: Glance, scored: Glance) -> None:
    """The bounds of observations often follow the data, and may differ. A variant's actions are clipped as before."""
    is_variant = "variants" in role.key
    fits = {
        "observation": _outline(trained.observation_space) == _outline(scored.observation_space),
        "action": _outline(trained.action_space) == _outline(scored.action_space)
        and (is_variant or trained.action_space == scored.action_space),
    }
    if kind := next((kind for kind in fits if not fits[kind]), None):
        ours, theirs = (getattr(each, f"{kind}_space") for each in (trained, scored))
        raise BadKey(
            role.key,
            f"its {kind} space is {theirs}, but a setting trains on {ours}. Leave out the argument that changes it, "
            "or list the wrapper that does by its name",
        )


def _outline(space: gym.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _outline(each) for key, each in space.items()}
    return space.shape if isinstance(space, spaces.Box) else str(space)
