"""`tuner export --format script`: a short program that trains a setting."""

import re
from textwrap import indent

from tuner.errors import InputError
from tuner.handover.python_text import Python
from tuner.handover.setting import Setting
from tuner.handover.shape import Shape, lost_in_export, shape_of
from tuner.jobs import Job
from tuner.records.phases import Phase
from tuner.study_file.envs import EnvSpec
from tuner.training.arguments import callbacks, constructor_arguments
from tuner.usercode import modules

_SCRIPT = '''\
"""Trains a setting that tuner found.{about}"""
{caveats}
{imports}

SEED = 0
{environment}{stack}model = {algorithm}(
    {policy},
    env,
    seed={seed},
    {arguments},
)
model.learn({timesteps:_}{callback})
{keep_statistics}model.save("model.zip")
{save_normalizer}'''
_INSTANCES = """\
{wrapper}

def make_env(index):
{env}
    return {result}


env = {vector}([lambda index=index: make_env(index) for index in range({n_envs})]{vector_options})
"""
_SAVE_NORMALIZER = 'model.get_vec_normalize_env().save("vecnormalize.pkl")\n'
_KEEP_STATISTICS = """\
running = env.get_attr("obs_rms")[0]  # of NormalizeObservation. The model acts only on observations scaled by these
model.observation_statistics = dict(mean=running.mean.tolist(), var=running.var.tolist())
"""
_WRAPPER = '''

class SeededResets(gymnasium.Wrapper):
    """{meaning}"""

    def __init__(self, env, index):
        super().__init__(env)
        self.index, self.episode = index, 0

    def reset(self, *, seed=None, **options):
        self.episode += 1
        seed = numpy.random.SeedSequence([SEED, self.{shared}]).generate_state(1)[0]
        return self.env.reset(seed=int(seed), **options)
'''
_WITHOUT_OPTIONS = '''

class WithoutOptions(gymnasium.Wrapper):
    """Gymnasium's wrappers pass `options` to reset, and this environment takes none."""

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)
'''
_SCHEMES = {
    "common": {"meaning": "The k-th episodes of all environments share a seed.", "shared": "episode"},
    "fixed": {"meaning": "Each environment replays its one seed.", "shared": "index"},
}


def training_script(setting: Setting) -> str:
    job, paths = setting.job(Phase.RETRAIN, 0), setting.workplace.paths
    if job.env is None or job.definition.is_function:
        raise InputError(f"{job.algorithm} is your own training function; `tuner show` prints its settings")
    params, python, shape = job.params, Python(), shape_of(setting)

    env_lines = _env_lines(job.env, shape, python)
    if shape.floats is not None:
        env_lines.append(f"env = {python.call('tuner:AsFloats', shape.floats, 'env')}")
    scheme = None if job.definition.plays_candidates else _SCHEMES.get(params["seeding"])
    if scheme:
        env_lines.append("env = SeededResets(env, index)")
        python.imports |= {"gymnasium", "numpy"}

    stack = {"VecNormalize": shape.normalize} if shape.normalize else {}
    if (params.get("frame_stack") or 1) > 1:
        stack["VecFrameStack"] = {"n_stack": params["frame_stack"]}

    kwargs = constructor_arguments(job, shape.action_shape)
    if log := job.extra("tensorboard_log"):
        kwargs["tensorboard_log"] = log
    if shape.is_seeded_ars:
        kwargs["seeding"] = params["seeding"]
    is_alias = not modules.split(params["policy"])[0]
    parts = {
        "algorithm": _algorithm(job, shape, python),
        "policy": repr(params["policy"]) if is_alias else python.name(params["policy"]),
        "callback": f", callback={python.value(callbacks(job))}" if callbacks(job) else "",
        "arguments": ",\n    ".join(python.arguments(kwargs)),
        "stack": "".join(f"env = {name}(env, {', '.join(python.arguments(each))})\n" for name, each in stack.items()),
    }

    if "__main__" in python.imports or setting.workplace.definitions.pickled:
        raise InputError("a script cannot import what the study's notebook or script defined; move that to a module")
    if shape.is_vector:
        classes = [] if shape.is_monitored else ["VecMonitor"]
        environment = "".join(f"{line}\n" for line in (*env_lines, *(f"env = {name}(env)" for name in classes)))
    else:
        classes, environment = _instances(setting, shape, env_lines, scheme)
    imports = [f"import {name}" for name in sorted(python.imports)]
    if not (shape.is_vector or shape.is_monitored):
        imports.append("from stable_baselines3.common.monitor import Monitor")
    if classes or stack:
        imports.append(f"from stable_baselines3.common.vec_env import {', '.join([*classes, *sorted(stack)])}")
    own = sorted(modules.local_files(python.imports, paths).keys() & {f"{name}.py" for name in python.imports})
    head, guard, rest = _SCRIPT.format(
        **parts,
        about=f" Keep it beside {', '.join(own)}." if own else "",
        imports="\n".join(imports),
        environment=environment,
        seed="SEED if hasattr(env.unwrapped, 'seed') else None" if shape.is_vector else "SEED",
        caveats="".join(f"# {line}\n" for line in caveats(setting)),
        timesteps=job.timesteps,
        keep_statistics=_KEEP_STATISTICS if shape.has_normalizer else "",
        save_normalizer=_SAVE_NORMALIZER if shape.normalize or shape.has_vec_normalize else "",
    ).partition("SEED = 0\n")
    if shape.is_vector:  # its slots may be processes, which import this script
        rest = '\nif __name__ == "__main__":\n' + indent(rest, "    ")
    return head + guard + rest


def _instances(
    setting: Setting, shape: Shape, env_lines: list[str], scheme: dict[str, str] | None
) -> tuple[list[str], str]:
    """The class of the VecEnv, and the code that makes one of single environments."""
    n_envs = setting.params.get("n_envs", 1)
    in_processes = n_envs > 1 and setting.handling.instances != "many"
    vector = "SubprocVecEnv" if in_processes else "DummyVecEnv"
    code = _INSTANCES.format(
        wrapper=(_WITHOUT_OPTIONS if shape.lacks_options else "") + (_WRAPPER.format(**scheme) if scheme else ""),
        env="\n".join(f"    {line}" for line in env_lines),
        result="env" if shape.is_monitored else "Monitor(env)",
        n_envs=n_envs,
        vector=vector,
        vector_options=', start_method="fork"' if in_processes else "",
    )
    return [vector], code


def caveats(setting: Setting) -> list[str]:
    return lost_in_export(setting, seeds_generators=setting.study.arms[setting.arm].definition.plays_candidates)


def _algorithm(job: Job, shape: Shape, python: Python) -> str:
    name = job.definition.code
    if shape.is_as_named:
        return python.name(name)
    seeded = python.name("tuner:SeededARS")
    return (
        seeded
        if re.fullmatch(r"sb3_contrib[\w.]*:ARS", name)
        else f'type("Seeded", ({python.name(name)}, {seeded}), {{}})'
    )


def _env_lines(env: EnvSpec, shape: Shape, python: Python) -> list[str]:
    module, _, name = env.id.rpartition(":")
    if shape.builder:
        calls = [python.call(shape.builder, shape.registered_kwargs | env.kwargs)]
        if shape.lacks_seed_method:  # shimmy calls it
            calls.append(f'type("Seedless", ({python.name("gym:Wrapper")},), dict(seed=lambda self, seed: None))(env)')
        if shape.shim:
            calls.append(python.call(f"shimmy:{shape.shim}", {}, "env=env"))
        if shape.lacks_options:
            python.imports.add("gymnasium")
            calls.append("WithoutOptions(env)")
        if shape.time_limit:
            calls.append(python.call("gymnasium.wrappers:TimeLimit", {"max_episode_steps": shape.time_limit}, "env"))
    else:
        if module:
            python.imports.add(module)
        limit = {"max_episode_steps": env.max_episode_steps} if env.max_episode_steps else {}
        calls = [python.call("gymnasium:make", limit | env.kwargs, repr(name))]
    for wrapper in env.wrappers:
        calls += [python.call(each, kwargs, "env") for each, kwargs in wrapper.items()]
    return [f"env = {call}" for call in calls]
