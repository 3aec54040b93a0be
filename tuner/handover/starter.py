"""`tuner init`: a commented study file, from the default ranges or from an RL Zoo entry."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.algorithms import BUILT_IN, Algorithm, find_algorithm
from tuner.errors import InputError, suggest
from tuner.records.handling import Handling
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import BASELINE, Traits
from tuner.study_file.resolving import default_ranges
from tuner.study_file.yaml_text import to_yaml
from tuner.study_file.zoo import read_entry
from tuner.tools.values import Params
from tuner.usercode import modules

_FILE = """\
# Check this with `tuner check --study FILE`, and run it with `tuner run --study FILE`.
algorithm: {algorithm}
env: {env}  # an id, module:id or module:Class; or {{id, kwargs, wrappers, max_episode_steps}}
timesteps: {timesteps:_}  # per run
seed: 0  # every other seed derives from this one

params:  # SB3's own names. A value is fixed; {{low, high}} or {{choices}} is searched
{params}
{baseline}
limits:
  time: 8h  # the study ends sooner if its runs do. `tuner check` prints the plan
search:
  runs: 100  # at most this many training runs
evaluation:
  episodes: 50  # per run
test:
  # seeds: 30  # fresh training seeds for the winner and the baseline. Left out, as many as fit, from 3 to 30
"""
_ARMS = """
compare:  # both arms search the params above, with the same budget
  {parent}: {{}}
  {arm}:
    algorithm: {subclass}
    # params: {{}}  # for the arguments that only this class takes
"""


def find_starter(name: str) -> tuple[Algorithm, str]:
    """The stock algorithm of a starter file, and for a subclass, the lines that compare it with that."""
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()], ""
    if ":" not in name:
        raise InputError(f"there is no starter file for '{name}'. {suggest(name.lower(), BUILT_IN)}")
    modules.add_paths([str(Path.cwd())])
    subclass = find_algorithm(name)
    if subclass.family not in BUILT_IN:
        raise InputError(f"there is no starter file for {name}, which is no subclass of any of: {', '.join(BUILT_IN)}")
    parent = BUILT_IN[subclass.family]
    if modules.load(name) is modules.load(parent.code):
        return parent, ""

    def for_both(params: Params) -> Params:
        return {param: value for param, value in params.items() if param in subclass.parameters}

    _, arm = modules.split(name)
    if arm.lower() in (parent.name, BASELINE):
        arm = f"my_{arm}"
    shared = replace(
        parent,
        ranges=lambda timesteps: for_both(parent.ranges(timesteps)),
        starter_params=for_both(parent.starter_params),
    )
    return shared, _ARMS.format(parent=parent.name, arm=_flow(arm), subclass=_flow(name))


def starter_file(algorithm: Algorithm, env_id: str, timesteps: int | None, traits: Traits) -> str:
    timesteps = timesteps or algorithm.starter_timesteps
    params = default_ranges(algorithm, timesteps, traits) | algorithm.starter_params
    if traits.slots:
        params.pop("seeding", None)
    baseline = "# The baseline is SB3's defaults for what is searched. For your own: baseline: {params: {...}}\n"
    return _render(algorithm, EnvSpec(id=env_id), timesteps, params, baseline)


def zoo_starter_file(
    path: Path, algorithm: Algorithm, env_id: str, timesteps: int | None, traits: Traits
) -> tuple[str, list[str]]:
    """The entry is the baseline. Its numbers are searched around, and its structure is kept."""
    entry = read_entry(path, algorithm, env_id)
    timesteps = timesteps or entry.timesteps
    ranges = {
        name: _holding(value, entry.params.get(name))
        for name, value in default_ranges(algorithm, timesteps, traits).items()
        if isinstance(value, dict) and "low" in value
    }
    if not entry.params.get("noise_type"):  # a range for it would turn the noise on
        ranges.pop("noise_std", None)
    frequency = entry.params.get("train_freq")
    if "train_freq" in ranges and entry.params.get("gradient_steps", 1) != -1:
        del ranges["train_freq"]  # with a fixed number of gradient steps it sets the cost of a run
        if isinstance(frequency, int):
            ranges["train_freq"] = {"low": max(frequency // 2, 1), "high": 2 * frequency, "log": True}
    tuned = {name: value for name, value in entry.params.items() if name in ranges or name in algorithm.alternatives}
    fixed = {name: value for name, value in entry.params.items() if name not in tuned}
    baseline = "baseline:  # the Zoo's entry, seeded as the Zoo trains it. It has the fixed values above too\n"
    baseline += f"  params: {_flow({'seeding': 'independent'} | tuned)}\n"
    return _render(algorithm, entry.env, timesteps, fixed | ranges, baseline), entry.notes


def look_at(env_id: str) -> tuple[Traits, list[str]]:
    """What its default ranges depend on, or else a warning. The file may be meant for another machine."""
    from tuner.envs.instances import open_instances
    from tuner.envs.one_slot import vector_of
    from tuner.envs.spaces import suits_cnn

    modules.add_paths([str(Path.cwd())])
    try:
        with open_instances(EnvSpec(id=env_id), Handling()) as instances:
            env = instances.first()
            vector = vector_of(env)
            return Traits(images=suits_cnn(env.observation_space), slots=vector.num_envs if vector else 0), []
    except Exception as error:  # the user's code may raise anything
        return Traits(), [f"{env_id} is not available here: {error}"]


def _holding(given: Params, value: Any) -> Params:
    """The range, widened to hold the Zoo's value, and decaying if that does."""
    if value is None:
        return given
    linear = isinstance(value, str)
    if isinstance(value, list) or (linear and not value.startswith("lin_")):  # such as [1, episode]
        return given
    number = float(value[4:]) if linear else value
    widened = given | {"low": min(given["low"], number), "high": max(given["high"], number)}
    if widened["low"] <= 0 or (widened.get("log") == "near_one" and widened["high"] >= 1):
        widened.pop("log", None)
    return widened | ({"schedule": "linear"} if linear else {})


def _render(algorithm: Algorithm, env: EnvSpec, timesteps: int, params: Params, baseline: str) -> str:
    lines = [
        f"  {name}: {_flow(value)}" + (f"  # {algorithm.comments[name]}" if name in algorithm.comments else "")
        for name, value in params.items()
    ]
    given = env.model_dump(exclude_defaults=True)
    return _FILE.format(
        algorithm=algorithm.name,
        env=_flow(given if len(given) > 1 else env.id),
        timesteps=timesteps,
        params="\n".join(lines) + "\n",
        baseline=baseline,
    )


def _flow(value: Any) -> str:
    return to_yaml({"k": value}, flow=True).strip().removeprefix("{k: ").removesuffix("}")
