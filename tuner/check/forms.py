"""The part of the check that compares the forms of an environment: do they fit, and do they score alike?"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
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
        self._study = study
        self._run = where_it_runs(report.handling)
        self._steps = min(habits.impression.steps for habits in report.habits.values())
        self._repeats = all(habits.repeats == "always" for habits in report.habits.values())
        self._by_arm = by_arm
        self._settings: list[Envs] = []
        for envs in chain.from_iterable(by_arm.values()):
            if envs not in self._settings:
                self._settings.append(envs)
        self._glances: dict[tuple[str, str], Glance] = {}

    def warnings(self) -> list[str]:
        """Refuse forms that cannot work together, and return warnings of those that may mislead."""
        if len(self._settings) == len(self._roles(self._settings[0])) == 1:
            return []
        for envs in self._settings:
            training, *others = self._roles(envs)
            trained = self._glance(training)
            for role in others:
                _refuse_other_spaces(role, trained, self._glance(role))
        if self._study.search.prune and (names := self._rewarding()):
            reason = f"pruning compares training returns, but searching {joined(names)} changes the reward"
            raise BadKey(("search", "prune"), f"{reason}. Turn pruning off")
        return list(dict.fromkeys([*self._dropped_wrappers(), *self._cheats()]))

    def _roles(self, envs: Envs) -> list[Role]:
        return roles(self._study, envs, self._steps)

    def _glance(self, role: Role) -> Glance:
        name = (role.probe.spec.model_dump_json(), role.probe.metric)
        if name not in self._glances:
            with blaming_env(role.key, role.probe.spec, self._study):
                self._glances[name] = self._run(role.probe.glance)
        return self._glances[name]

    def _glance_at(self, spec: EnvSpec, scoring: bool) -> Glance:
        """Glance at a form as it is scored, or as it trains."""
        role = self._roles(Envs(spec, spec, spec, {}))[0]
        if scoring:
            probe = replace(role.probe, spec=reducing(for_scoring(spec), self._study.evaluation))
        else:
            probe = replace(role.probe, spec=spec, metric="return")
        return self._glance(Role(role.key, probe))

    def _moving(self, specs: list[EnvSpec], differ: Callable[[EnvSpec, EnvSpec], bool]) -> list[str]:
        """Name the arguments and wrappers whose differences among `specs` make two forms `differ`."""
        found: list[str] = []
        for spec in specs[1:]:
            for name, twin in twins(spec, specs[0]):
                # Two settings' arguments need not work together, and then they show nothing.
                with suppress(Exception):
                    if name not in found and differ(spec, twin):
                        found.append(name)
        return found

    def _scores_differ(self, a: EnvSpec, b: EnvSpec, scoring: bool = True, in_same_episode: bool = False) -> bool:
        """Whether two forms score the same actions differently.

        With `in_same_episode`, only episodes count in which both showed the same observations.
        """
        if not self._repeats:  # a difference cannot be ruled out, and no two episodes are the same
            return not in_same_episode
        first = self._glance_at(a, scoring)
        second = self._glance_at(b, scoring)
        if scoring and self._study.evaluation.metric != "return":
            scores = np.array([first.metrics, second.metrics], float)
        else:
            scores = np.array([first.returns, second.returns], float)
        differ = ~np.isclose(scores[0], scores[1], rtol=ROUNDING, atol=0, equal_nan=True)
        if in_same_episode:
            differ &= np.equal(first.shown, second.shown)
        return bool(differ.any())

    def _rewarding(self) -> list[str]:
        """Name the searched arguments and wrappers that change the rewards of training.

        Only the settings of one search are pruned against each other, so a compared one does no harm.
        """
        rewards_differ = partial(self._scores_differ, scoring=False)
        names = []
        for settings in self._by_arm.values():
            names += self._moving([envs.training for envs in settings], rewards_differ)
        return list(dict.fromkeys(names))

    def scored_forms(self) -> tuple[str, ...]:
        """Return the JSON of the forms against which runs try their own actions.

        The check's random actions may never reach the reward in which the forms differ.
        """
        specs = dict.fromkeys(envs.evaluation.model_dump_json() for envs in self._settings)
        if len(specs) > 1 and self._repeats:
            return tuple(specs)
        return ()

    def _cheats(self) -> Iterator[str]:
        """Refuse, or warn of, settings that are scored on different tasks.

        A written evaluation.env says that the user means what is scored, so then nothing is refused.
        """
        assert self._study.env is not None
        overlay = self._study.evaluation.env
        if overlay == Overlay():
            return
        specs = [envs.evaluation for envs in self._settings]
        pays_differently = partial(self._scores_differ, in_same_episode=True)
        if overlay is None and (names := self._moving(specs, pays_differently)):
            raise BadKey(("evaluation", "env"), pays_itself(names, specs, self._study.env))
        if names := self._moving(specs, self._scores_differ):
            changes = "changes" if self._repeats else "may change"
            yield (
                f"Searching or comparing {joined(names)} {changes} the score of the very same actions, so the winner "
                "may simply be the setting that has the easiest task. To score all settings on one task, add this line "
                f"with the values of your true task. evaluation.env: {remedy(names, specs, self._study.env, overlay)}"
            )

    def _dropped_wrappers(self) -> Iterator[str]:
        """Warn of each wrapper that changes the observations in training, and that scoring leaves out."""
        if not self._repeats:
            return
        tried = set()
        for envs in self._settings:
            for key, scored in (("evaluation.env", envs.evaluation), ("test.env", envs.test)):
                for wrapper in _dropped(envs.training, scored):
                    name = next(iter(wrapper))
                    if name.endswith("NormalizeObservation"):
                        _refuse_if_not_last(wrapper, envs.training, scored, key)
                    elif name not in tried:
                        tried.add(name)
                        if self._changes_observations(wrapper, envs.training):
                            yield _about_dropped(name, key)

    def _changes_observations(self, wrapper: dict[str, Any], spec: EnvSpec) -> bool:
        others = [other for other in spec.wrappers if other is not wrapper]
        without = spec.model_copy(update={"wrappers": others})
        return self._glance_at(spec, scoring=False).shown != self._glance_at(without, scoring=False).shown


def _dropped(training: EnvSpec, scored: EnvSpec) -> list[dict[str, Any]]:
    kept = {wrapper_name(wrapper) for wrapper in scored.wrappers}
    return [wrapper for wrapper in training.wrappers if wrapper_name(wrapper) not in kept]


def _about_dropped(name: str, key: str) -> str:
    return (
        f"{key} drops the wrapper {name}, which changes the observations. The agent is then scored "
        f"on observations that it never trained on. To keep it, list its name in {key}.wrappers."
    )


def _refuse_if_not_last(normalizer: dict[str, Any], training: EnvSpec, scored: EnvSpec, key: str) -> None:
    """Refuse a scored form that drops the NormalizeObservation, but keeps a wrapper outside it.

    The agent keeps its normaliser. Where an environment lacks it, it goes around all the wrappers.
    """
    outside = training.wrappers[training.wrappers.index(normalizer) + 1 :]
    kept = set(map(wrapper_name, outside)) & set(map(wrapper_name, scored.wrappers))
    if kept:
        reason = f"it keeps {min(kept)} but drops the NormalizeObservation inside that. List both, in that order"
        raise BadKey((*key.split("."), "wrappers"), reason)


def _refuse_other_spaces(role: Role, trained: Glance, scored: Glance) -> None:
    """Refuse a scored form whose spaces do not fit those of training."""
    # The bounds of observations often follow the data, so they may differ.
    if _outline(trained.observation_space) != _outline(scored.observation_space):
        raise _other_space(role, "observation", trained.observation_space, scored.observation_space)
    # So may the bounds of a variant's actions, which are clipped as in training.
    bounds_fit = "variants" in role.key or trained.action_space == scored.action_space
    if _outline(trained.action_space) != _outline(scored.action_space) or not bounds_fit:
        raise _other_space(role, "action", trained.action_space, scored.action_space)


def _other_space(role: Role, kind: str, trained: gym.Space, scored: gym.Space) -> BadKey:
    return BadKey(
        role.key,
        f"its {kind} space is {scored}, but a setting trains on {trained}. "
        "Leave out the argument that changes it, or list the wrapper that does by its name",
    )


def _outline(space: gym.Space) -> Any:
    """Describe a space without the bounds of its Boxes."""
    if isinstance(space, spaces.Dict):
        return {key: _outline(part) for key, part in space.items()}
    if isinstance(space, spaces.Box):
        return space.shape
    return str(space)
