"""`tuner export --format script`: a short program that trains a setting."""

import re
from pathlib import Path
from textwrap import indent

from tuner.errors import InputError
from tuner.handover.python_text import Python
from tuner.handover.setting import Setting
from tuner.handover.shape import Shape, lost_in_export, shape_of
from tuner.jobs import Job
from tuner.records.phases import Phase
from tuner.study_file.envs import EnvSpec
from tuner.study_file.pretrained import find_model, normalizer_of
from tuner.tools.files import NORMALIZER
from tuner.tools.values import Params
from tuner.training.arguments import callbacks, constructor_arguments
from tuner.training.preprocessing import NEEDS_VEC_NORMALIZE
from tuner.usercode import modules
from tuner.usercode.run_folder import PLACEHOLDER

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
{pretrained}model.learn({timesteps:_}{callback})
{keep_statistics}{mark_normalizer}model.save("model.zip")
{save_normalizer}'''
_INSTANCES = """\
{wrapper}

def make_env(index):
{env}
    return {result}


env = {vector}([lambda index=index: make_env(index) for index in range({n_envs})]{vector_options})
"""
_SAVE_NORMALIZER = 'model.get_vec_normalize_env().save("vecnormalize.pkl")\n'
_MARK_NORMALIZER = f"model.{NEEDS_VEC_NORMALIZE} = model.get_vec_normalize_env().norm_obs  # for tuner.evaluate\n"
_PRETRAINED = """\
pretrained = {algorithm}.load({path!r}, device=model.device)
model.set_parameters({{"policy": pretrained.policy.state_dict()}}, exact_match=False)
"""
_PRETRAINED_NORMALIZER = """\
saved = pickle.loads(pathlib.Path({path!r}).read_bytes())
vars(model.get_vec_normalize_env()).update({{name: vars(saved).get(name) for name in ("obs_rms", "ret_rms")}})
"""
_KEEP_STATISTICS = """\
running = env.get_attr("obs_rms")[0]  # of NormalizeObservation. The model acts only on observations scaled by these
model.observation_statistics = dict(mean=running.mean.tolist(), var=running.var.tolist())
"""
_SEEDED_RESETS = '''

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
_REACHING_SET_ATTR = '''

class Instances({vector}):
    """Lets a callback's set_attr reach the environment. SB3's own sets it on the Monitor around that."""

    def set_attr(self, attr_name, value, indices=None):
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)
'''
_SCHEMES = {
    "common": {"meaning": "The k-th episodes of all environments share a seed.", "shared": "episode"},
    "fixed": {"meaning": "Each environment replays its one seed.", "shared": "index"},
}


def training_script(setting: Setting) -> str:
    """Writes the source of a script that trains the setting."""
    job = setting.job(Phase.RETRAIN, 0)
    if job.env is None or job.definition.is_function:
        raise InputError(f"{job.algorithm} is your own training function; `tuner show` prints its settings")
    shape = shape_of(setting)
    python = Python()

    environment, vec_classes = _environment(setting, job, shape, python)
    vec_wrappers = _vec_wrappers(job, shape)
    stack = ""
    for name, kwargs in vec_wrappers.items():
        stack += f"env = {name}(env, {', '.join(python.arguments(kwargs))})\n"
    model = _model_parts(job, shape, python)
    model["pretrained"] = _pretrained(setting, job, model["algorithm"], python)
    has_vec_normalize = bool(shape.normalize) or shape.has_vec_normalize

    # Only now has `python` seen all that the script imports.
    if "__main__" in python.imports or setting.workplace.definitions.pickled:
        raise InputError("a script cannot import what the study's notebook or script defined; move that to a module")
    script = _SCRIPT.format(
        **model,
        about=_keep_beside(setting, python),
        caveats="".join(f"# {line}\n" for line in caveats(setting)),
        imports=_imports(shape, python, [*vec_classes, *sorted(vec_wrappers)]),
        environment=environment,
        stack=stack,
        timesteps=job.timesteps,
        keep_statistics=_KEEP_STATISTICS if shape.has_normalizer else "",
        mark_normalizer=_MARK_NORMALIZER if has_vec_normalize else "",
        save_normalizer=_SAVE_NORMALIZER if has_vec_normalize else "",
    )
    script = script.replace(PLACEHOLDER, ".")  # the script is one run, in a folder of the user's choice
    if shape.is_vector:  # its slots may be processes, which import this script
        return _guarded(script)
    return script


def _guarded(script: str) -> str:
    """Puts all that follows the seed under a main guard."""
    head, seed, rest = script.partition("SEED = 0\n")
    return head + seed + '\nif __name__ == "__main__":\n' + indent(rest, "    ")


def _keep_beside(setting: Setting, python: Python) -> str:
    """The sentence that names the user's own modules among the imports, if there are any."""
    local = modules.local_files(python.imports, setting.workplace.paths)
    own = sorted(local.keys() & {f"{name}.py" for name in python.imports})
    return f" Keep it beside {', '.join(own)}." if own else ""


def _imports(shape: Shape, python: Python, vec_classes: list[str]) -> str:
    lines = [f"import {name}" for name in sorted(python.imports)]
    if not (shape.is_vector or shape.is_monitored):
        lines.append("from stable_baselines3.common.monitor import Monitor")
    if vec_classes:
        lines.append(f"from stable_baselines3.common.vec_env import {', '.join(vec_classes)}")
    return "\n".join(lines)


def _model_parts(job: Job, shape: Shape, python: Python) -> dict[str, str]:
    """The fields of the template that make and train the model."""
    kwargs = constructor_arguments(job, shape.action_shape)
    log = job.extra("tensorboard_log")
    if log:
        kwargs["tensorboard_log"] = log
    if shape.is_seeded_ars:
        kwargs["seeding"] = job.params["seeding"]
    policy = job.params["policy"]
    policy_module, _ = modules.split(policy)  # an alias such as MlpPolicy has none
    return {
        "algorithm": _algorithm(job, shape, python),
        "policy": python.name(policy) if policy_module else repr(policy),
        "seed": "SEED if hasattr(env.unwrapped, 'seed') else None" if shape.is_vector else "SEED",
        "callback": f", callback={python.value(callbacks(job))}" if callbacks(job) else "",
        "arguments": ",\n    ".join(python.arguments(kwargs)),
    }


def _pretrained(setting: Setting, job: Job, algorithm: str, python: Python) -> str:
    """The statements that start the model from the pretrained one, where the study file has that."""
    written = job.extra("pretrained")
    if not written:
        return ""
    path = find_model(written, setting.workplace.paths) or Path(written)
    code = _PRETRAINED.format(algorithm=algorithm, path=str(path))
    if NORMALIZER in job.pretrained and job.params["normalize"]:
        python.imports |= {"pathlib", "pickle"}
        code += _PRETRAINED_NORMALIZER.format(path=str(normalizer_of(path)))
    return code


def _vec_wrappers(job: Job, shape: Shape) -> dict[str, Params]:
    """The arguments of the wrappers around the VecEnv, by class, from the inside out."""
    wrappers = {}
    if shape.normalize:
        wrappers["VecNormalize"] = shape.normalize
    frames = job.params.get("frame_stack") or 1
    if frames > 1:
        wrappers["VecFrameStack"] = {"n_stack": frames}
    return wrappers


def _environment(setting: Setting, job: Job, shape: Shape, python: Python) -> tuple[str, list[str]]:
    """The code that makes the VecEnv, and the classes that it needs from SB3's `vec_env`."""
    assert job.env is not None
    lines = _env_lines(job.env, shape, python)
    if shape.floats is not None:
        lines.append(f"env = {python.call('tuner:AsFloats', shape.floats, 'env')}")
    scheme = None if job.definition.plays_candidates else _SCHEMES.get(job.params["seeding"])
    if scheme:
        lines.append("env = SeededResets(env, index)")
        python.imports |= {"gymnasium", "numpy"}
    if not shape.is_vector:
        return _instances(setting, shape, lines, scheme, has_callback=bool(callbacks(job)))

    classes = []
    if not shape.is_monitored:
        classes.append("VecMonitor")
        lines.append("env = VecMonitor(env)")
    return "".join(f"{line}\n" for line in lines), classes


def _instances(
    setting: Setting, shape: Shape, env_lines: list[str], scheme: dict[str, str] | None, has_callback: bool
) -> tuple[str, list[str]]:
    """The code that makes a VecEnv of single environments, and the class that it needs."""
    n_envs = setting.params.get("n_envs", 1)
    in_processes = n_envs > 1 and setting.handling.instances != "many"
    vector = "SubprocVecEnv" if in_processes else "DummyVecEnv"
    wrappers = _WITHOUT_OPTIONS if shape.lacks_options else ""
    if scheme:
        wrappers += _SEEDED_RESETS.format(**scheme)
    if has_callback:
        wrappers += _REACHING_SET_ATTR.format(vector=vector)
    code = _INSTANCES.format(
        wrapper=wrappers,
        env="\n".join(f"    {line}" for line in env_lines),
        result="env" if shape.is_monitored else "Monitor(env)",
        n_envs=n_envs,
        vector="Instances" if has_callback else vector,
        vector_options=', start_method="fork"' if in_processes else "",
    )
    return code, [vector]


def caveats(setting: Setting) -> list[str]:
    """Lists the ways in which the script trains otherwise than the study did."""
    algorithm = setting.study.arms[setting.arm].definition
    return lost_in_export(setting, seeds_generators=algorithm.plays_candidates)


def _algorithm(job: Job, shape: Shape, python: Python) -> str:
    name = job.definition.code
    if shape.is_as_named:
        return python.name(name)
    seeded = python.name("tuner:SeededARS")
    if re.fullmatch(r"sb3_contrib[\w.]*:ARS", name):
        return seeded
    return f'type("Seeded", ({python.name(name)}, {seeded}), {{}})'


def _env_lines(env: EnvSpec, shape: Shape, python: Python) -> list[str]:
    """The statements that build one environment and wrap it."""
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
        calls += [python.call(cls, kwargs, "env") for cls, kwargs in wrapper.items()]
    return [f"env = {call}" for call in calls]
