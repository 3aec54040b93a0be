"""An instance in a process of its own, for a simulator that cannot share one."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from tuner.envs.building import EPISODE_CAP, MakeEnv, time_limit
from tuner.executors import Errand
from tuner.executors.wire import Failure
from tuner.executors.worker import Worker
from tuner.usercode.workplace import current_workplace


class RemoteError(RuntimeError):
    """The environment failed in its own process."""


def in_new_process(work: Callable[[], Any], generators: Collection[str]) -> Any:
    """Call `work` in a new process. `generators` are those that the environment draws from."""
    worker = Worker()
    try:
        errand = Errand("operator:call", work, current_workplace(), _preload(generators))
        return _answer(worker.call(errand, None))
    finally:
        worker.close()


def open_remote(make_env: MakeEnv, generators: Collection[str]) -> gym.Env:
    """Open an instance in a new process. `generators` are those that it draws from."""
    env = _Remote(make_env, generators)
    if env.time_limit > EPISODE_CAP:
        return TimeLimit(env, env.time_limit)  # which lifts the cap in this process too
    return env


def _preload(generators: Collection[str]) -> tuple[tuple[str], ...]:
    """The modules that a new process imports first.

    Importing torch takes seconds. But its generator cannot be seeded before that, and the
    environment may import it late.
    """
    if "torch" in generators:
        return (("torch",),)
    return ()


class _Remote(gym.Env):
    """Stands for an instance in another process. Each call goes through a pipe, in about 0.1 ms."""

    def __init__(self, make_env: MakeEnv, generators: Collection[str]) -> None:
        self._worker: Worker | None = Worker()
        try:
            errand = Errand(f"{__name__}:_open", make_env, current_workplace(), _preload(generators), keeps_state=True)
            opened = _answer(self._worker.call(errand, None))
        except BaseException:
            self._worker.close()
            raise
        self.observation_space, self.action_space, self.metadata, self.render_mode, self.time_limit = opened

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._call("reset", seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def render(self) -> Any:
        return self._call("render")

    def close(self) -> None:
        if self._worker:
            try:
                self._call("close")
            finally:
                self._worker.close()
                self._worker = None

    def has_wrapper_attr(self, name: str) -> bool:
        return self._call("has_wrapper_attr", name)

    def get_wrapper_attr(self, name: str) -> Any:
        """Fetch a value, or stand in for a method. SB3 reaches `action_masks` and `compute_reward` so."""
        match self._ask("_look_up", name):
            case ["method"]:
                return partial(self._call, name)
            case ["value", value]:
                return value
        raise AttributeError(name)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        return self._call("set_wrapper_attr", name, value, **options)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._ask("_call", (name, args, kwargs))

    def _ask(self, function: str, argument: Any) -> Any:
        """Call one of this module's functions in the instance's process."""
        assert self._worker
        errand = Errand(f"{__name__}:{function}", argument, keeps_state=True)
        result = self._worker.call(errand, None)
        if isinstance(result, Failure):  # closing must not hide the cause, nor start another process
            self._worker.close()
            self._worker = None
        return _answer(result)


def _answer(result: Any) -> Any:
    if isinstance(result, Failure):
        raise result.bad_input or RemoteError(f"{result.cause}\n{result.traceback}".strip())
    return result


# What follows runs in the instance's process.

_env: Any = None


def _open(make_env: MakeEnv) -> tuple:
    global _env
    _env = make_env()
    return _env.observation_space, _env.action_space, dict(_env.metadata), _env.render_mode, time_limit(_env)


def _call(call: tuple[str, tuple, dict[str, Any]]) -> Any:
    name, args, kwargs = call
    return _env.get_wrapper_attr(name)(*args, **kwargs)


def _look_up(name: str) -> list[Any]:
    if not _env.has_wrapper_attr(name):
        return []
    value = _env.get_wrapper_attr(name)
    return ["method"] if callable(value) else ["value", value]
