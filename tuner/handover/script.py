"""`tuner export --format script`: a short program that trains a setting."""

from typing import Any

from tuner import modules
from tuner.errors import InputError
from tuner.handover.setting import Setting
from tuner.handover.source_text import arguments, python_name
from tuner.jobs import Job
from tuner.spec.model import Env
from tuner.training.envs import build_env, env_builder
from tuner.training.models import SETUP, algorithm_class, normalize_kwargs
from tuner.training.seeded_ars import SeededARS

_SCRIPT = '''\
"""Trains a setting that tuner found.{about}"""

{imports}

SEED = 0
{wrapper}

def make_env(index):
{env}
    return Monitor(env)


env = DummyVecEnv([lambda index=index: make_env(index) for index in range({n_envs})])
{stack}model = {algorithm}(
    {policy},
    env,
    seed=SEED,
    {arguments},
)
model.learn({timesteps:_})
model.save("model.zip")
{save_normalizer}'''
_WRAPPER = '''

class SeededResets(gymnasium.Wrapper):
    """{meaning}"""

    def __init__(self, env, index):
        super().__init__(env)
        self.index, self.episode = index, 0

    def reset(self, *, seed=None, options=None):
        self.episode += 1
        seed = numpy.random.SeedSequence([SEED, self.{shared}]).generate_state(1)[0]
        return self.env.reset(seed=int(seed), options=options)
'''
_SCHEMES = {
    "common": {"meaning": "The k-th episodes of all environments share a seed.", "shared": "episode"},
    "fixed": {"meaning": "Each environment replays its one seed.", "shared": "index"},
}


def training_script(setting: Setting) -> str:
    job = setting.job("retrain", 0)
    if job.env is None or job.family == "function":
        raise InputError(f"{job.algorithm} is your own training function; `tuner show` prints its settings")
    modules.add_paths(job.module_paths)
    params, imports = job.params, set[str]()
    kwargs = {name: value for name, value in params.items() if name not in SETUP} | {
        "device": params.get("device", "cpu")
    }
    env_lines = _env_lines(job.env, imports)
    scheme = _SCHEMES.get(params["seeding"]) if job.family != "ars" else None
    if scheme:
        env_lines.append("env = SeededResets(env, index)")
        imports |= {"gymnasium", "numpy"}
    with build_env(job.env) as env:
        normalize = normalize_kwargs(params, env.observation_space, algorithm_class(job))
    stack = {
        "VecNormalize": normalize,
        "VecFrameStack": (params.get("frame_stack") or 1) > 1 and {"n_stack": params["frame_stack"]},
    }
    stack = {name: given for name, given in stack.items() if given}
    filled = {
        "algorithm": _algorithm(job, kwargs, imports),
        "policy": python_name(params["policy"], imports)
        if modules.split(params["policy"])[0]
        else repr(params["policy"]),
        "arguments": arguments(kwargs, imports, between=",\n    "),
        "stack": "".join(f"env = {name}(env, {arguments(given or {}, imports)})\n" for name, given in stack.items()),
    }
    own = sorted(modules.local_files(imports, job.module_paths).keys() & {f"{name}.py" for name in imports})
    lines = [f"import {name}" for name in sorted(imports)] + [
        "from stable_baselines3.common.monitor import Monitor",
        f"from stable_baselines3.common.vec_env import {', '.join(['DummyVecEnv', *sorted(stack)])}",
    ]
    return _SCRIPT.format(
        **filled,
        about=f" Keep it beside {', '.join(own)}." * bool(own),
        imports="\n".join(lines),
        wrapper=_WRAPPER.format(**scheme) if scheme else "",
        env="\n".join(f"    {line}" for line in env_lines),
        n_envs=params.get("n_envs", 1),
        timesteps=job.timesteps,
        save_normalizer='model.get_vec_normalize_env().save("vecnormalize.pkl")\n' * bool(normalize),
    )


def _algorithm(job: Job, kwargs: dict[str, Any], imports: set[str]) -> str:
    """The class, and for seeded ARS one more argument."""
    name = {"ars": "sb3_contrib:ARS", "ppo": "stable_baselines3:PPO"}.get(job.algorithm, job.algorithm)
    given, trained = modules.load(name), algorithm_class(job)
    if issubclass(trained, SeededARS):
        kwargs["seeding"] = job.params["seeding"]
    if trained is given:
        return python_name(name, imports)
    seeded = python_name("tuner:SeededARS", imports)
    return seeded if trained is SeededARS else f'type("Seeded", ({python_name(name, imports)}, {seeded}), {{}})'


def _env_lines(env: Env, imports: set[str]) -> list[str]:
    module, _, name = env.id.rpartition(":")
    limit = {"max_episode_steps": env.max_episode_steps} if env.max_episode_steps else {}
    if env_builder(env.id):
        lines = [f"env = {python_name(env.id, imports)}({_plain(env.kwargs)})"]
        if limit:
            lines.append(f"env = {python_name('gymnasium.wrappers:TimeLimit', imports)}(env, {_plain(limit)})")
    else:
        imports |= {module} - {""}
        lines = [f"env = {python_name('gymnasium:make', imports)}({_plain(limit | env.kwargs, repr(name))})"]
    for wrapper in env.wrappers:
        lines += [f"env = {python_name(each, imports)}({_plain(kwargs, 'env')})" for each, kwargs in wrapper.items()]
    return lines


def _plain(kwargs: dict[str, Any], *first: str) -> str:
    return ", ".join([*first, *(f"{name}={value!r}" for name, value in kwargs.items())])
