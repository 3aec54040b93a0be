"""Building one instance of an environment."""

import copy
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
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
_OUR_WRAPPER_MODULES = ("tuner.envs.true_task", "tuner.envs.metric")


class EndlessEpisode(RuntimeError):
    """An episode has reached the cap on its steps."""

    def __init__(self) -> None:
        super().__init__(f"an episode did not end within {EPISODE_CAP:,} steps; set env.max_episode_steps")

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()


def build_env(spec: EnvSpec) -> gym.Env:
    """Build the environment inside its time limit, inside the user's wrappers."""
    kwargs = build(spec.kwargs)  # a copy, since an environment may change the lists that it is given
    if call := class_call(spec):
        env = old_gym.converted(call.builder(**call.kwargs | kwargs))
        if is_kind(env, "VecEnv"):
            return _around_vector(env, spec)
        if not isinstance(env, gym.Env):
            kind = type(env).__name__
            raise TypeError(f"{spec.id} gave a {kind}, which is no gymnasium.Env and no VecEnv of SB3's")
        if not _takes_options(env):
            env = WithoutOptions(env)
        if call.time_limit:
            env = gym.wrappers.TimeLimit(env, call.time_limit)  # looked up now, since RL Zoo replaces it
    else:
        env = _make_registered(spec, kwargs)
    for wrapper, wrapper_kwargs in _wrappers_of(spec):
        env = wrapper(env, **build(wrapper_kwargs))
    return env


def _make_registered(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    if spec.max_episode_steps and "max_episode_steps" in kwargs:
        raise TypeError("max_episode_steps is in its kwargs too; give it once")
    kwargs = {"max_episode_steps": spec.max_episode_steps} | kwargs
    with warnings.catch_warnings():  # an older version says so each time that it is built
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        _tidy_mujoco(spec.id)
        return gym.make(_registered_id(spec), disable_env_checker=True, **kwargs)


def _registered_id(spec: EnvSpec) -> str:
    """The environment's id, without the module that may stand before it."""
    return spec.id.rpartition(":")[2]


def _wrappers_of(spec: EnvSpec) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each wrapper with its arguments, from the innermost."""
    for entry in spec.wrappers:
        for name, kwargs in entry.items():
            yield modules.load(name), kwargs


def _around_vector(vector: Any, spec: EnvSpec) -> gym.Env:
    """Wrap a VecEnv, and give it the shape of one environment.

    The user's wrappers must be those of a VecEnv. Ours come last, and wrap one environment.
    """
    from tuner.envs.vector import Slots

    wrappers = list(_wrappers_of(spec))
    ours = [(wrapper, kwargs) for wrapper, kwargs in wrappers if wrapper.__module__ in _OUR_WRAPPER_MODULES]
    users = wrappers[: len(wrappers) - len(ours)]
    with ExitStack() as on_error:
        on_error.callback(vector.close)
        if spec.max_episode_steps or spec.instances != "auto":
            raise TypeError("a VecEnv makes its own slots, so max_episode_steps and instances do not apply to it")
        for wrapper, kwargs in users:
            if inspect.isclass(wrapper) and issubclass(wrapper, gym.Wrapper):
                raise TypeError(f"{wrapper.__name__} wraps one environment. Add it to each slot, in your function")
            vector = wrapper(vector, **build(kwargs))
        env: gym.Env = OneSlot(Slots(vector))
        for wrapper, kwargs in ours:
            env = wrapper(env, **kwargs)
        on_error.pop_all()
    return env


def _takes_options(env: gym.Env) -> bool:
    """Whether `options=None` means to the environment's reset what no options mean."""
    options = inspect.signature(env.reset).parameters.get("options")
    return options is not None and (options.default is None or options.default is options.empty)


class WithoutOptions(gym.Wrapper):
    """Passes `options` to a reset only if there are any.

    Plain SB3 calls `reset(seed=...)`. Gymnasium's wrappers add `options=None`, which not every reset takes.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options is None:
            return self.env.reset(seed=seed)
        return self.env.reset(seed=seed, options=options)


class ClassCall(NamedTuple):
    """The call of a class or a function that builds an environment."""

    name: str  # module:name
    builder: Callable[..., Any]
    kwargs: dict[str, Any]  # those that it was registered with
    time_limit: int | None


def class_call(spec: EnvSpec) -> ClassCall | None:
    """Return the call that builds the environment, or None for an id of Gymnasium's.

    The module that the id names is imported in both cases. An id of the old gym gets a call too,
    since that version's own wrappers break the environments of earlier ones.
    """
    module, _, name = spec.id.rpartition(":")
    if module:
        builder = getattr(modules.import_module(module), name, None)
        if callable(builder) and name not in gym.registry:
            return ClassCall(spec.id, builder, {}, spec.max_episode_steps)
    registration = old_gym.old_registration(name)
    if not registration:
        return None
    builder = _loaded(registration.entry_point)
    return ClassCall(
        name=f"{builder.__module__}:{builder.__qualname__}",
        builder=builder,
        kwargs=copy.deepcopy(registration.kwargs),
        time_limit=spec.max_episode_steps or registration.max_episode_steps,
    )


def _loaded(entry_point: Any) -> Any:
    """The class or function of an entry point, which a registry may hold by its name."""
    if isinstance(entry_point, str):
        return modules.load(entry_point)
    return entry_point


def argument_defaults(spec: EnvSpec, owner: str) -> dict[str, Any]:
    """Return the named arguments of the environment or of one of its wrappers, with their defaults.

    An argument that has no default gets None.
    """
    is_wrapper = owner != spec.id
    if is_wrapper:
        builder = modules.load(owner)
    elif call := class_call(spec):
        builder = call.builder
    else:
        builder = _loaded(gym.spec(_registered_id(spec)).entry_point)
    parameters = inspect.signature(builder).parameters.values()
    named = [parameter for parameter in parameters if "VAR" not in parameter.kind.name]
    if is_wrapper:
        named = named[1:]  # the first is the environment
    defaults = {}
    for parameter in named:
        has_default = parameter.default is not parameter.empty
        defaults[parameter.name] = parameter.default if has_default else None
    return defaults


def home_modules(spec: EnvSpec) -> list[str]:
    """Import the module that the id names and that of its entry point, and return their names."""
    module, _, name = spec.id.rpartition(":")
    homes = []
    if module:
        modules.import_module(module)
        homes.append(module)
    registration = gym.registry.get(name) or old_gym.old_registration(name)
    entry_point = getattr(registration, "entry_point", None)
    if isinstance(entry_point, str) and not entry_point.startswith("gymnasium."):
        entry_module = entry_point.partition(":")[0]
        modules.import_module(entry_module)
        homes.append(entry_module)
    return homes


def _tidy_mujoco(env_id: str) -> None:
    """Keep MuJoCo from repeating its warnings for each instance, and from writing them to a file."""
    entry_point = getattr(gym.registry.get(env_id), "entry_point", "")
    if "mujoco" in str(entry_point) and find_spec("mujoco"):
        import_module("mujoco").set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    print(f"MuJoCo: {message}", file=sys.stderr)


def time_limit(env: gym.Env, shortest: bool = False) -> int:
    """The longest time limit of the environment's wrappers, or the shortest. It is 0 if they have none."""
    limits = []
    for wrapper in old_gym.layers(env)[:-1]:
        if limit := vars(wrapper).get("_max_episode_steps"):
            limits.append(limit)
    if shortest:
        return min(limits, default=0)
    return max(limits, default=0)


def episode_cap(env: gym.Env) -> int:
    """The steps after which an episode counts as endless."""
    return max(time_limit(env), EPISODE_CAP)
