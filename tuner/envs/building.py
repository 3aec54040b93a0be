"""Building one instance of an environment."""

import copy
import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import gymnasium as gym

from tuner.envs import old_gym
from tuner.envs.chain import is_kind
from tuner.envs.one_slot import OneSlot
from tuner.study_file.envs import EnvSpec
from tuner.usercode import modules
from tuner.usercode.references import build

MakeEnv = Callable[[], gym.Env]
EPISODE_CAP = 100_000  # steps, for environments that have no time limit of their own


class EndlessEpisode(RuntimeError):
    def __init__(self) -> None:
        super().__init__(f"an episode did not end within {EPISODE_CAP:,} steps; set env.max_episode_steps")

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()


def build_env(spec: EnvSpec) -> gym.Env:
    """The environment inside its time limit, inside the user's wrappers."""
    kwargs = build(spec.kwargs)  # a copy, since an environment may change the lists that it is given
    if named := class_call(spec):
        _, builder, own_kwargs, limit = named
        env = old_gym.converted(builder(**own_kwargs | kwargs))
        if is_kind(env, "VecEnv"):
            return _around_vector(env, spec)
        if not isinstance(env, gym.Env):
            raise TypeError(f"{spec.id} gave a {type(env).__name__}, which is no gymnasium.Env and no VecEnv of SB3's")
        env = env if _takes_options(env) else WithoutOptions(env)
        env = gym.wrappers.TimeLimit(env, limit) if limit else env  # looked up now, since RL Zoo replaces it
    elif spec.max_episode_steps and "max_episode_steps" in kwargs:
        raise TypeError("max_episode_steps is in its kwargs too; give it once")
    else:
        with warnings.catch_warnings():  # an older version says so each time that it is built
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            _tidy_mujoco(spec.id)
            kwargs = {"max_episode_steps": spec.max_episode_steps} | kwargs
            env = gym.make(spec.id.rpartition(":")[2], disable_env_checker=True, **kwargs)
    for wrapper in spec.wrappers:
        for wrapper_name, wrapper_kwargs in wrapper.items():
            env = modules.load(wrapper_name)(env, **build(wrapper_kwargs))
    return env


def _around_vector(vector: Any, spec: EnvSpec) -> gym.Env:
    """The user's wrappers must be those of a VecEnv. Ours come last, and are those of one environment."""
    from tuner.envs.vector import Slots

    wrappers = [(modules.load(name), kwargs) for each in spec.wrappers for name, kwargs in each.items()]
    ours = [pair for pair in wrappers if pair[0].__module__ in ("tuner.envs.true_task", "tuner.envs.metric")]
    with ExitStack() as on_error:
        on_error.callback(vector.close)
        if spec.max_episode_steps or spec.instances != "auto":
            raise TypeError("a VecEnv makes its own slots, so max_episode_steps and instances do not apply to it")
        for wrapper, kwargs in wrappers[: len(wrappers) - len(ours)]:
            if inspect.isclass(wrapper) and issubclass(wrapper, gym.Wrapper):
                raise TypeError(f"{wrapper.__name__} wraps one environment. Add it to each slot, in your function")
            vector = wrapper(vector, **build(kwargs))
        env: gym.Env = OneSlot(Slots(vector))
        for wrapper, kwargs in ours:
            env = wrapper(env, **kwargs)
        on_error.pop_all()
    return env


def _takes_options(env: gym.Env) -> bool:
    options = inspect.signature(env.reset).parameters.get("options")
    return options is not None and (options.default is None or options.default is options.empty)


class WithoutOptions(gym.Wrapper):
    """Plain SB3 calls `reset(seed=...)`, but Gymnasium's wrappers add `options=None`, which not every reset takes."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)


class ClassCall(NamedTuple):
    name: str  # module:name
    builder: Callable[..., Any]
    kwargs: dict[str, Any]  # those that it was registered with
    time_limit: int | None


def class_call(spec: EnvSpec) -> ClassCall | None:
    """How to build it by a call of its class or function. None for an id of Gymnasium's, whose module is imported.

    An id of the old gym is built so too, since that version's own wrappers break the environments of earlier ones.
    """
    module, _, name = spec.id.rpartition(":")
    found = getattr(modules.import_module(module), name, None) if module else None
    if callable(found) and name not in gym.registry:
        return ClassCall(spec.id, found, {}, spec.max_episode_steps)
    if old := old_gym.old_registration(name):
        builder = modules.load(old.entry_point) if isinstance(old.entry_point, str) else old.entry_point
        entry = f"{builder.__module__}:{builder.__qualname__}"
        return ClassCall(entry, builder, copy.deepcopy(old.kwargs), spec.max_episode_steps or old.max_episode_steps)
    return None


def argument_defaults(spec: EnvSpec, owner: str) -> dict[str, Any]:
    """The named arguments of the environment or of one of its wrappers, with None where there is no default."""
    if owner != spec.id:
        builder, skipped = modules.load(owner), 1
    elif call := class_call(spec):
        builder, skipped = call.builder, 0
    else:
        entry = gym.spec(spec.id.rpartition(":")[2]).entry_point
        builder, skipped = modules.load(entry) if isinstance(entry, str) else entry, 0
    named = [each for each in inspect.signature(builder).parameters.values() if "VAR" not in each.kind.name]
    return {each.name: None if each.default is each.empty else each.default for each in named[skipped:]}


def home_modules(spec: EnvSpec) -> list[str]:
    """The module that the id names, and that of its entry point. Both are imported."""
    module, _, name = spec.id.rpartition(":")
    homes = [module] if module and modules.import_module(module) else []
    entry = getattr(gym.registry.get(name) or old_gym.old_registration(name), "entry_point", None)
    if isinstance(entry, str) and not entry.startswith("gymnasium."):
        homes.append(entry.partition(":")[0])
        modules.import_module(homes[-1])
    return homes


def _tidy_mujoco(env_id: str) -> None:
    """MuJoCo repeats its warnings for each instance, and writes them to a file in the current folder."""
    if "mujoco" in str(getattr(gym.registry.get(env_id), "entry_point", "")) and find_spec("mujoco"):
        import_module("mujoco").set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    print(f"MuJoCo: {message}", file=sys.stderr)


def time_limit(env: gym.Env, shortest: bool = False) -> int:
    """That of its wrappers, or 0."""
    limits = [limit for each in old_gym.layers(env)[:-1] if (limit := vars(each).get("_max_episode_steps"))]
    return (min if shortest else max)(limits, default=0)


def episode_cap(env: gym.Env) -> int:
    """The steps after which an episode counts as endless."""
    return max(time_limit(env), EPISODE_CAP)
