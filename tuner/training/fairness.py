"""The part of the check that compares the forms of an environment: do they fit, and do they score alike?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tuner.envs.probing import Glance
from tuner.errors import BadKey
from tuner.study_file.envs import EnvSpec, wrapper_name
from tuner.study_file.model import Envs, Study
from tuner.study_file.yaml_text import to_yaml
from tuner.text import joined
from tuner.training.blame import argument_defaults, blaming_env
from tuner.training.env_check import EnvReport, Role, roles
from tuner.training.recording import where_it_runs


class Forms:
    """The environments of the settings that the check tries. Each distinct one is played once."""

    def __init__(self, study: Study, report: EnvReport, by_arm: dict[str, list[Envs]]) -> None:
        self._study, self._run = study, where_it_runs(report.handling)
        self._slow = any(habits.impression.slow for habits in report.habits.values())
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
        return roles(self._study, envs, self._slow)

    def _glance(self, role: Role) -> Glance:
        name = role.probe.spec.model_dump_json(), role.probe.metric
        if name not in self._glances:
            with blaming_env(role.key, role.probe.spec, self._study):
                self._glances[name] = self._run(role.probe.glance)
        return self._glances[name]

    def _look_at(self, spec: EnvSpec, scoring: bool) -> Glance:
        role = self._roles(Envs(spec, spec, spec, {}))[0]
        return self._glance(role if scoring else Role(role.key, replace(role.probe, spec=spec, metric="return")))

    def _moving(self, specs: list[EnvSpec], scoring: bool) -> list[str]:
        """The arguments, and perhaps "wrappers", whose differences among `specs` change the score of equal actions."""
        found: list[str] = []
        for spec in specs[1:]:
            for name, twin in _twins(spec, specs[0]):
                # Two settings' arguments need not work together, and then they show nothing.
                with suppress(Exception):
                    if name not in found and (not self._repeats or self._scores_differ(spec, twin, scoring)):
                        found.append(name)
        return found

    def _scores_differ(self, a: EnvSpec, b: EnvSpec, scoring: bool) -> bool:
        by_metric = scoring and self._study.evaluation.metric != "return"
        glances = self._look_at(a, scoring), self._look_at(b, scoring)
        scores = [np.array(each.metrics if by_metric else each.returns, float) for each in glances]
        return not np.allclose(scores[0], scores[1], rtol=1e-6, atol=0, equal_nan=True)

    def _rewarding(self) -> list[str]:
        """Only the settings of one search are pruned against each other, so a compared argument does no harm."""
        searches = ([envs.training for envs in own] for own in self._by_arm.values())
        return list(dict.fromkeys(name for specs in searches for name in self._moving(specs, scoring=False)))

    def _cheats(self) -> Iterator[str]:
        specs = [envs.evaluation for envs in self._settings]
        if names := self._moving(specs, scoring=True):
            changes = "changes" if self._repeats else "may change"
            yield (
                f"Searching or comparing {joined(names)} {changes} the score of the very same actions, so the winner "
                "may simply be the setting that pays itself most. To score all settings on one task, add this line "
                f"with the values of your true task. evaluation.env: {_remedy(names, specs, self._study)}"
            )

    def _dropped_wrappers(self) -> Iterator[str]:
        if not self._repeats:
            return
        tried = set()
        for envs in self._settings:
            for key, scored in {"evaluation.env": envs.evaluation, "test.env": envs.test}.items():
                kept = {wrapper_name(each) for each in scored.wrappers}
                for dropped in (each for each in envs.training.wrappers if wrapper_name(each) not in kept):
                    if (name := next(iter(dropped))) in tried:
                        continue
                    tried.add(name)
                    others = [each for each in envs.training.wrappers if each is not dropped]
                    specs = envs.training, envs.training.model_copy(update={"wrappers": others})
                    if len({tuple(self._look_at(spec, scoring=False).shown) for spec in specs}) > 1:
                        yield (
                            f"{key} drops the wrapper {name}, which changes the observations. The agent is then scored "
                            f"on observations that it never trained on. To keep it, list its name in {key}.wrappers."
                        )


def _twins(spec: EnvSpec, other: EnvSpec) -> Iterator[tuple[str, EnvSpec]]:
    """For each way in which the two differ, its name, and `spec` with that one thing as `other` has it."""
    for name in spec.kwargs | other.kwargs:
        if spec.kwargs.get(name, ...) != other.kwargs.get(name, ...):
            rest = {key: value for key, value in spec.kwargs.items() if key != name}
            theirs = {name: other.kwargs[name]} if name in other.kwargs else {}
            yield name, spec.model_copy(update={"kwargs": rest | theirs})
    ours, others = ({next(iter(each)): each for each in which.wrappers} for which in (spec, other))
    for name in ours | others:
        if ours.get(name) != others.get(name):
            mixed = ours | {name: others.get(name)}
            yield name, spec.model_copy(update={"wrappers": [each for each in mixed.values() if each]})


def _remedy(names: list[str], specs: list[EnvSpec], study: Study) -> str:
    """An evaluation.env that takes the values of `env.kwargs`, or else the environment's defaults."""
    assert study.env is not None
    first, overlay = specs[0], study.evaluation.env.model_dump(exclude_none=True) if study.evaluation.env else {}
    kwargs = overlay.get("kwargs", {})
    for name in (name for name in names if any(name in spec.kwargs for spec in specs)):
        default = argument_defaults(first, first.id).get(name)
        tried = next(spec.kwargs[name] for spec in specs if name in spec.kwargs)
        kwargs[name] = study.env.kwargs.get(name, default if isinstance(default, int | float | str) else tried)
    if any(name not in kwargs for name in names):
        overlay["wrappers"] = [name for each in first.wrappers for name in each if name not in names]
    overlay = {key: value for key, value in (overlay | {"kwargs": kwargs}).items() if value != {}}
    return to_yaml(overlay, flow=True).strip()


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
