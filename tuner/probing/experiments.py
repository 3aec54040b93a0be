"""The experiments that show how an environment behaves.

Each opens its own instances, and can run in any process.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise, zip_longest
from pathlib import Path
from statistics import median

import gymnasium as gym

from tuner.envs import old_gym
from tuner.envs.building import EndlessEpisode, MakeEnv, time_limit
from tuner.envs.chain import Chain
from tuner.envs.generators import (
    GLOBALS,
    HELD_IN,
    global_generators,
    is_generator,
    is_just_seeded,
    seed_in_place,
    snapshot,
)
from tuner.envs.instances import close_quietly, new_instance
from tuner.envs.metric import metric_of
from tuner.envs.one_slot import vector_of
from tuner.envs.own_generators import own_generators
from tuner.envs.seeding import EVERY_GENERATOR, RandomState, globals_used
from tuner.envs.spaces import is_as_declared, refuse_unsupported
from tuner.envs.statistics import Frozen, normalizers_in
from tuner.envs.true_task import aids_of
from tuner.errors import BadKey
from tuner.probing.carried import Carried, moved, places, shaping
from tuner.probing.tracing import Step, digest, has_masks, random_steps
from tuner.records.handling import Handling, Trace
from tuner.study_file.envs import EnvSpec

STEPS = 200  # of each episode that is traced
SLOW_STEPS = 20  # likewise, at most, if the environment is slow
SLOW_STEP = 0.002  # seconds, above which an environment is slow
SLOW_RESET = 1.0  # likewise
SLOW_TRACE = 0.15  # seconds that one trace may take. The check makes about 30
SLOW_EPISODE = 15  # traces' worth of steps that are spent on seeing an episode of a slow environment end
BARE_RESETS = 211  # a prime, so that no short cycle of levels comes round
ROUNDING = 1e-3  # what a physics engine's caches may do to a first observation
Play = tuple[int, int]  # the seed of an episode, and that of its random actions


@dataclass(frozen=True)
class Impression:
    """What the first instance showed."""

    observation_space: gym.Space
    action_space: gym.Space
    steps: int  # of an episode that the experiments can afford
    traces: list[Trace]  # of `Probe.plays`
    much_later: Trace  # of the first of them again, after many other episodes
    global_generators: list[str]
    own_generators: list[str]
    only_held: list[str]  # those of both kinds that it seeded or holds, but was not seen to draw from
    as_declared: bool  # whether the observations have their space's shape and type
    has_masks: bool
    is_old: bool
    time_limit: int  # the shortest of its wrappers', or 0
    slots: int  # if it is a VecEnv, or 0
    aids: list[str]  # the names of the wrappers that make training see another task than scoring does
    closing_error: str | None = None


@dataclass(frozen=True)
class Glance:
    """What a few episodes showed. Each list has one entry for each episode."""

    observation_space: gym.Space
    action_space: gym.Space
    shown: list[float]  # one number for all its observations
    returns: list[float]
    metrics: list[float | None]


@dataclass(frozen=True)
class Probe:
    """An environment, with the seeds and the number of steps that the experiments on it use."""

    spec: EnvSpec
    metric: str
    seeds: Sequence[int]
    steps: int = STEPS  # a slow environment gets fewer and shorter episodes
    generators: tuple[str, ...] = EVERY_GENERATOR  # that each episode seeds

    @property
    def slow(self) -> bool:
        return self.steps < STEPS

    @property
    def plays(self) -> list[Play]:
        """The episodes that are traced."""
        count = 3 if self.slow else 8
        return [(seed, seed) for seed in self.seeds[:count]]

    def first_impression(self) -> Impression:
        """Play a first instance, and note all that one instance can show."""
        with chdir("."):
            env = self._new_instance()
            try:
                impression = self._impression_of(env)
            finally:
                closing_error = close_quietly(env)
            return replace(impression, closing_error=closing_error)

    def _impression_of(self, env: gym.Env) -> Impression:
        refuse_unsupported(env)
        first, steps = self._timed_trace(env)
        probe = replace(self, steps=steps)
        traces = [first]
        for play in probe.plays[1:]:
            traces.append(probe._trace(env, play))
        # Beneath the wrapper that seeds the generators, the environment's draws from them show.
        bare: gym.Env = env.env  # type: ignore[attr-defined]
        with RandomState(GLOBALS):
            with globals_used() as used, _own_used(bare) as (own, unused):
                as_declared = probe._play_unseeded(bare)
            # This asks for entropy itself, so it must not be watched.
            just_seeded = [name for name, generator in global_generators().items() if is_just_seeded(generator)]
        _reset_many_times(env, self.seeds[0])
        vector = vector_of(env)
        return Impression(
            observation_space=env.observation_space,
            action_space=env.action_space,
            steps=steps,
            traces=traces,
            much_later=probe._trace(env, probe.plays[0]),
            global_generators=used,
            own_generators=own,
            only_held=[*just_seeded, *unused],
            as_declared=as_declared,
            has_masks=has_masks(env),
            time_limit=time_limit(env, shortest=True),
            is_old=old_gym.is_old(old_gym.layers(env)[-1]),
            slots=vector.num_envs if vector else 0,
            aids=aids_of(env),
        )

    def traces(self, plays: Sequence[Play], variety: int = 0) -> list[Trace]:
        """Trace some episodes in turn, on one new instance."""
        with self._opened(variety) as env:
            return [self._trace(env, play) for play in plays]

    def carried(self) -> Carried | None:
        """Find what a new instance carries through a few episodes, if that would shape later ones."""
        with self._opened() as env:
            self._first_half(env)
            before = places(env)
            if not self.slow:
                for play in self.plays[1:]:
                    self._trace(env, play)
            reference = self._first_half(env)
            candidates = moved(before, places(env))
            return shaping(candidates, partial(self._first_half, env), reference)

    def has_changed(self, used: gym.Env, folder: Path) -> bool:
        """Whether an instance that has trained now differs from a new one, or is on its way to.

        The new one is built in `folder`, since the used one may have gone elsewhere.
        """
        with chdir(folder), self._opened() as new:
            reference = self._trace(new, self.plays[0])
            before = places(new)
        replay = partial(self._trace, used, self.plays[0])
        if replay() != reference:
            return True
        candidates = moved(before, places(used))
        return shaping(candidates, replay, reference) is not None

    def starts_differ(self) -> bool:
        """Whether one seed gives other first observations as an instance goes on."""
        seed = self.seeds[0]
        traces = []
        with self._opened() as env:
            for normalizer in normalizers_in(Chain(env)):
                normalizer.obs_rms = Frozen(0.0, 1.0)
            for _, action_seed in self.plays:
                traces.append(self._trace(env, (seed, action_seed)))
            _reset_many_times(env, seed)
            traces.append(self._trace(env, self.plays[0]))
        starts = [trace[0][0] for trace in traces]  # what each reset showed
        return any(abs(start - starts[0]) > ROUNDING for start in starts)

    def in_company(self, plays: Sequence[Play], open_second: Callable[[MakeEnv], gym.Env]) -> list[Trace]:
        """Trace two instances that take turns. The second is closed while the first still plays."""
        make_env = partial(new_instance, self.spec, Handling(generators=self.generators))
        folder = Path.cwd()
        half = self.steps // 2
        with self._opened() as first:
            first_steps = self._digests(first, plays[0])
            first_trace = list(islice(first_steps, 2))
            second_trace = []
            os.chdir(folder)
            with _closing(open_second(make_env)) as second:
                second_steps = self._digests(second, plays[1])
                turns = zip_longest(islice(second_steps, half + 1), islice(first_steps, half))
                for of_second, of_first in turns:
                    if of_second:
                        second_trace.append(of_second)
                    if of_first:
                        first_trace.append(of_first)
            first_trace.extend(first_steps)
            first.reset(seed=plays[0][0])  # it must still work, also if its episode was short
            return [first_trace, second_trace]

    def glance(self) -> Glance:
        """Play a few episodes, for comparing one form of an environment with another."""
        with self._opened() as env:
            refuse_unsupported(env)
            glance = Glance(env.observation_space, env.action_space, [], [], [])
            for seed, _ in self.plays[:3]:
                self._add_episode(glance, env, seed, repeated=False)
                # One action over and over goes further than random ones, and so reaches other rewards.
                self._add_episode(glance, env, seed, repeated=True)
            return glance

    def _add_episode(self, glance: Glance, env: gym.Env, seed: int, repeated: bool) -> None:
        limit = self.steps if self.slow else 5 * self.steps
        shown = 0.0
        total = 0.0
        for step in islice(random_steps(env, seed, repeated=repeated), limit):
            shown += digest(step, env.observation_space, "")[0]
            total += step.reward
        glance.shown.append(shown)
        glance.returns.append(total)
        glance.metrics.append(self._metric_of(step))

    def _metric_of(self, last: Step) -> float | None:
        if self.metric == "return" or not (last.ended or self.metric in last.info):
            return None
        return metric_of(last.info, self.metric)

    def takes_any_action(self) -> None:
        """Play without regard to the action masks, so that the environment raises if it enforces them."""
        with self._opened() as env:
            for seed, _ in self.plays:
                for _step in islice(random_steps(env, seed, masked=False), self.steps):
                    pass

    @contextmanager
    def _opened(self, variety: int = 0) -> Iterator[gym.Env]:
        with chdir("."), _closing(self._new_instance(variety)) as env:
            yield env

    def _new_instance(self, variety: int = 0) -> gym.Env:
        env = new_instance(self.spec, Handling(generators=self.generators), variety)
        for monitor in Chain(env).of_kind("Monitor"):
            monitor.allow_early_resets = True  # the experiments leave episodes unfinished
        return env

    def _digests(self, env: gym.Env, play: Play) -> Iterator[tuple[float, float]]:
        for step in islice(random_steps(env, *play), self.steps + 1):
            yield digest(step, env.observation_space, self.metric)

    def _trace(self, env: gym.Env, play: Play) -> Trace:
        return list(self._digests(env, play))

    def _first_half(self, env: gym.Env) -> Trace:
        return list(islice(self._digests(env, self.plays[0]), self.steps // 2 + 1))

    def _timed_trace(self, env: gym.Env) -> tuple[Trace, int]:
        """Make the first trace, and work out from its pace how many steps each trace can afford."""
        digests = self._digests(env, self.plays[0])
        trace = []
        times = [time.perf_counter()]
        for step in islice(digests, SLOW_STEPS + 1):
            trace.append(step)
            times.append(time.perf_counter())
            if len(trace) > 3 and times[-1] - times[1] > 4 * SLOW_TRACE:
                break
        durations = [later - earlier for earlier, later in pairwise(times)]
        reset_seconds = durations[0]
        step_seconds = median(durations[1:])
        if reset_seconds <= SLOW_RESET and step_seconds <= SLOW_STEP:
            return [*trace, *digests], STEPS
        affordable = int(SLOW_TRACE / step_seconds)
        steps = min(max(affordable, 1), SLOW_STEPS)
        return trace[: steps + 1], steps

    def _play_unseeded(self, env: gym.Env) -> bool:
        """Play with no generator seeded, and return whether all observations were as declared."""
        as_declared = True
        for seed, _ in self.plays:
            for step in islice(random_steps(env, seed), self.steps):
                if not is_as_declared(step.observation, env.observation_space):
                    as_declared = False
        self._require_an_end(env)
        return as_declared

    def _require_an_end(self, env: gym.Env) -> None:
        """Refuse an environment whose episodes do not end, or end without the metric."""
        if self.slow and self.metric == "return":  # no end that it could afford to wait for would be refused
            return
        limit = SLOW_EPISODE * self.steps if self.slow else None
        last = _last(islice(random_steps(env, self.seeds[0]), limit))
        if not (last.ended or self.slow):
            raise BadKey(("env",), str(EndlessEpisode()))
        if not (time_limit(env) or self.slow):
            # Random actions reach a goal sooner or later. An untrained policy may stay at a wall.
            for seed in self.seeds[:3]:
                if not _last(random_steps(env, seed, repeated=True)).ended:
                    reason = f"with one action repeated, as an untrained policy may do, {EndlessEpisode()}"
                    raise BadKey(("env",), reason)
        self._metric_of(last)


@contextmanager
def _closing(env: gym.Env) -> Iterator[gym.Env]:
    try:
        yield env
    finally:
        close_quietly(env)


@contextmanager
def _own_used(env: gym.Env) -> Iterator[tuple[list[str], list[str]]]:
    """Give two lists that, after the block, name the environment's own generators and the undrawn ones.

    A generator that each reset replaces is left out.
    """
    innermost = old_gym.layers(env)[-1]
    generators = own_generators(env)
    holders = [value for value in generators.values() if not is_generator(value)]
    for holder in (innermost, *holders):
        seed_in_place(holder, 0)
    np_random = vars(innermost)[HELD_IN]
    states = {name: snapshot(generator) for name, generator in generators.items()}
    states["np_random"] = snapshot(innermost)

    used: list[str] = []
    unused: list[str] = []
    yield used, unused

    lasting = {id(generator) for generator in own_generators(env).values()}
    for name, generator in generators.items():
        has_moved = snapshot(generator) != states[name]
        # Every environment has spaces, so they count only if it draws from them.
        # Other generators count anyway, since it may use them rarely.
        if id(generator) in lasting and (is_generator(generator) or has_moved):
            used.append(name)
        if not has_moved:
            unused.append(name)
    if vars(innermost).get(HELD_IN) is np_random and snapshot(innermost) != states["np_random"]:
        used.append("np_random")


def _reset_many_times(env: gym.Env, seed: int) -> None:
    """Reset again and again, since some environments move on only every tenth or hundredth episode."""
    deadline = time.perf_counter() + SLOW_RESET
    for _ in range(BARE_RESETS):
        if time.perf_counter() < deadline:
            env.reset(seed=seed)


def _last(steps: Iterator[Step]) -> Step:
    return deque(steps, maxlen=1)[0]
