"""`tuner export --format script`: a short program that trains a setting."""

from tuner import modules
from tuner.envs.building import build_env, env_builder
from tuner.errors import InputError
from tuner.handover.python_text import Python
from tuner.handover.setting import Setting
from tuner.jobs import Job
from tuner.study_file.model import EnvSpec
from tuner.training.arguments import constructor_arguments
from tuner.training.models import algorithm_class, normalize_kwargs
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
    job, paths = setting.job("retrain", 0), setting.study.module_paths
    if job.env is None or job.definition.is_function:
        raise InputError(f"{job.algorithm} is your own training function; `tuner show` prints its settings")
    modules.add_paths(paths)
    params, python = job.params, Python()

    env_lines = _env_lines(job.env, python)
    scheme = None if job.definition.plays_candidates else _SCHEMES.get(params["seeding"])
    if scheme:
        env_lines.append("env = SeededResets(env, index)")
        python.imports |= {"gymnasium", "numpy"}

    stack = {}
    with build_env(job.env) as env:
        if normalize := normalize_kwargs(params, env.observation_space, algorithm_class(job)):
            stack["VecNormalize"] = normalize
    if (params.get("frame_stack") or 1) > 1:
        stack["VecFrameStack"] = {"n_stack": params["frame_stack"]}

    kwargs = constructor_arguments(params)
    if issubclass(algorithm_class(job), SeededARS):
        kwargs["seeding"] = params["seeding"]
    is_alias = not modules.split(params["policy"])[0]
    parts = {
        "algorithm": _algorithm(job, python),
        "policy": repr(params["policy"]) if is_alias else python.name(params["policy"]),
        "arguments": ",\n    ".join(python.arguments(kwargs)),
        "stack": "".join(f"env = {name}(env, {', '.join(python.arguments(each))})\n" for name, each in stack.items()),
    }

    imports = [f"import {name}" for name in sorted(python.imports)] + [
        "from stable_baselines3.common.monitor import Monitor",
        f"from stable_baselines3.common.vec_env import {', '.join(['DummyVecEnv', *sorted(stack)])}",
    ]
    own = sorted(modules.local_files(python.imports, paths).keys() & {f"{name}.py" for name in python.imports})
    return _SCRIPT.format(
        **parts,
        about=f" Keep it beside {', '.join(own)}." if own else "",
        imports="\n".join(imports),
        wrapper=_WRAPPER.format(**scheme) if scheme else "",
        env="\n".join(f"    {line}" for line in env_lines),
        n_envs=params.get("n_envs", 1),
        timesteps=job.timesteps,
        save_normalizer='model.get_vec_normalize_env().save("vecnormalize.pkl")\n' if normalize else "",
    )


def _algorithm(job: Job, python: Python) -> str:
    name, trained = job.definition.code, algorithm_class(job)
    if trained is modules.load(name):
        return python.name(name)
    seeded = python.name("tuner:SeededARS")
    return seeded if trained is SeededARS else f'type("Seeded", ({python.name(name)}, {seeded}), {{}})'


def _env_lines(env: EnvSpec, python: Python) -> list[str]:
    module, _, name = env.id.rpartition(":")
    limit = {"max_episode_steps": env.max_episode_steps} if env.max_episode_steps else {}
    if env_builder(env.id):
        calls = [python.call(env.id, env.kwargs)]
        if limit:
            calls.append(python.call("gymnasium.wrappers:TimeLimit", limit, "env"))
    else:
        if module:
            python.imports.add(module)
        calls = [python.call("gymnasium:make", limit | env.kwargs, repr(name))]
    for wrapper in env.wrappers:
        calls += [python.call(each, kwargs, "env") for each, kwargs in wrapper.items()]
    return [f"env = {call}" for call in calls]
