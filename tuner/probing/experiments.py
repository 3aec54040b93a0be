"""The experiments that show how an environment behaves. Each opens its own instances, and can run in any process."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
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
SLOW_STEP, SLOW_RESET = 0.002, 1.0  # seconds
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
    """The lists have one entry for each episode."""

    observation_space: gym.Space
    action_space: gym.Space
    shown: list[float]  # one number for all its observations
    returns: list[float]
    metrics: list[float | None]


@dataclass(frozen=True)
class Probe:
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
        return [(seed, seed) for seed in self.seeds[: 3 if self.slow else 8]]

    def first_impression(self) -> Impression:
        with chdir("."), ExitStack() as closing:
            env = closing.enter_context(_closing(self._new_instance()))
            impression = self._impression_of(env)
            closing.pop_all()
            return replace(impression, closing_error=close_quietly(env))

    def _impression_of(self, env: gym.Env) -> Impression:
        refuse_unsupported(env)
        first, steps = self._timed_trace(env)
        probe = replace(self, steps=steps)
        traces = [first, *(probe._trace(env, play) for play in probe.plays[1:])]
        bare: gym.Env = env.env  # type: ignore[attr-defined]
        with RandomState(GLOBALS):
            with globals_used() as used, _own_used(bare) as (own, unused):
                as_declared = probe._play_unseeded(bare)
            # This asks for entropy itself, so it must not be watched.
            just_seeded = [name for name, each in global_generators().items() if is_just_seeded(each)]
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
        """In turn, on one new instance."""
        with self._opened(variety) as env:
            return [self._trace(env, play) for play in plays]

    def carried(self) -> Carried | None:
        """What a new instance carries through a few episodes, if that would shape later ones."""
        with self._opened() as env:
            self._first_half(env)
            before = places(env)
            for play in () if self.slow else self.plays[1:]:
                self._trace(env, play)
            reference = self._first_half(env)
            return shaping(moved(before, places(env)), partial(self._first_half, env), reference)

    def has_changed(self, used: gym.Env) -> bool:
        """Whether an instance that has trained now differs from a new one, or is on its way to."""
        with self._opened() as new:
            reference = self._trace(new, self.plays[0])
            before = places(new)
        if self._trace(used, self.plays[0]) != reference:
            return True
        return bool(shaping(moved(before, places(used)), partial(self._trace, used, self.plays[0]), reference))

    def starts_differ(self) -> bool:
        """Whether one seed gives other first observations as an instance goes on."""
        starts = []
        with self._opened() as env:
            for normalizer in normalizers_in(Chain(env)):
                normalizer.obs_rms = Frozen(0.0, 1.0)
            for _, action_seed in self.plays:
                starts.append(self._trace(env, (self.seeds[0], action_seed))[0])
            _reset_many_times(env, self.seeds[0])
            starts.append(self._trace(env, self.plays[0])[0])
        return any(abs(shown - starts[0][0]) > ROUNDING for shown, _ in starts)

    def in_company(self, plays: Sequence[Play], open_second: Callable[[MakeEnv], gym.Env]) -> list[Trace]:
        """Two instances take turns, and the second is closed while the first still plays."""
        make, folder = partial(new_instance, self.spec, Handling(generators=self.generators)), Path.cwd()
        with self._opened() as one:
            ours = self._digests(one, plays[0])
            start = list(islice(ours, 2))
            os.chdir(folder)
            with _closing(open_second(make)) as other:
                theirs = islice(self._digests(other, plays[1]), self.steps // 2 + 1)
                pairs = list(zip_longest(theirs, islice(ours, self.steps // 2)))
            first = [*start, *(step for _, step in pairs if step), *ours]
            one.reset(seed=plays[0][0])  # it must still work, also if its episode was short
            return [first, [step for step, _ in pairs if step]]

    def glance(self) -> Glance:
        """A few episodes, for comparing one form of an environment with another."""
        with self._opened() as env:
            refuse_unsupported(env)
            # One action over and over goes further than random ones do, and so reaches other rewards.
            plays = [(seed, repeated) for seed, _ in self.plays[:3] for repeated in (False, True)]
            limit = self.steps if self.slow else 5 * self.steps
            glance = Glance(env.observation_space, env.action_space, [], [], [])
            for seed, repeated in plays:
                shown = total = 0.0
                for step in islice(random_steps(env, seed, repeated=repeated), limit):
                    shown, total = shown + digest(step, env.observation_space, "")[0], total + step.reward
                glance.shown.append(shown)
                glance.returns.append(total)
                glance.metrics.append(self._metric_of(step))
            return glance

    def _metric_of(self, last: Step) -> float | None:
        if self.metric == "return" or not (last.ended or self.metric in last.info):
            return None
        return metric_of(last.info, self.metric)

    def takes_any_action(self) -> None:
        """Raises what the environment does when its action masks are ignored."""
        with self._opened() as env:
            for seed, _ in self.plays:
                deque(islice(random_steps(env, seed, masked=False), self.steps), maxlen=0)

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
        """The first trace, and the steps that each trace gets."""
        digests = self._digests(env, self.plays[0])
        trace = []
        times = [time.perf_counter()]
        for step in islice(digests, SLOW_STEPS + 1):
            trace.append(step)
            times.append(time.perf_counter())
            if len(trace) > 3 and times[-1] - times[1] > 4 * SLOW_TRACE:
                break
        of_reset, *of_steps = (later - earlier for earlier, later in pairwise(times))
        if of_reset <= SLOW_RESET and median(of_steps) <= SLOW_STEP:
            return [*trace, *digests], STEPS
        steps = min(max(int(SLOW_TRACE / median(of_steps)), 1), SLOW_STEPS)
        return trace[: steps + 1], steps

    def _play_unseeded(self, env: gym.Env) -> bool:
        """Whether the observations are as declared. It refuses episodes that do not end."""
        steps = (step for seed, _ in self.plays for step in islice(random_steps(env, seed), self.steps))
        as_declared = all([is_as_declared(step.observation, env.observation_space) for step in steps])  # noqa: C419
        last = _last(islice(random_steps(env, self.seeds[0]), SLOW_EPISODE * self.steps if self.slow else None))
        if not (last.ended or self.slow):
            raise BadKey(("env",), str(EndlessEpisode()))
        # Random actions reach a goal sooner or later. An untrained policy walks into a wall, and stays there.
        for seed in () if time_limit(env) or self.slow else self.seeds[:3]:
            if not _last(random_steps(env, seed, repeated=True)).ended:
                raise BadKey(("env",), f"with one action repeated, as an untrained policy may do, {EndlessEpisode()}")
        self._metric_of(last)
        return as_declared


@contextmanager
def _closing(env: gym.Env) -> Iterator[gym.Env]:
    try:
        yield env
    finally:
        close_quietly(env)


@contextmanager
def _own_used(env: gym.Env) -> Iterator[tuple[list[str], list[str]]]:
    """After the block, the lists name the environment's own generators, and those of them that gave no draw.

    A generator that each reset replaces is left out.
    """
    innermost = old_gym.layers(env)[-1]
    used: list[str] = []
    unused: list[str] = []
    before = own_generators(env)
    for holder in (innermost, *(each for each in before.values() if not is_generator(each))):
        seed_in_place(holder, 0)
    held = vars(innermost)[HELD_IN]
    states = {name: snapshot(each) for name, each in (before | {"np_random": innermost}).items()}
    yield used, unused
    lasting = set(map(id, own_generators(env).values()))
    for name, each in before.items():
        # Every environment has spaces, so they count only if it draws from them. Other generators may be used rarely.
        if id(each) in lasting and (is_generator(each) or snapshot(each) != states[name]):
            used.append(name)
        if snapshot(each) == states[name]:
            unused.append(name)
    if vars(innermost).get(HELD_IN) is held and snapshot(innermost) != states["np_random"]:
        used.append("np_random")


def _reset_many_times(env: gym.Env, seed: int) -> None:
    """Some environments move on only every tenth or hundredth episode."""
    deadline = time.perf_counter() + SLOW_RESET
    for _ in range(BARE_RESETS):
        if time.perf_counter() < deadline:
            env.reset(seed=seed)


def _last(steps: Iterator[Step]) -> Step:
    return deque(steps, maxlen=1)[0]
