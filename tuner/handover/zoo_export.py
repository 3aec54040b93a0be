"""`tuner export --format zoo` and `--format enjoy`, in RL Zoo's formats."""

import shlex
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from tuner.algorithms.parameters import NOISE
from tuner.analysis import Analysis
from tuner.errors import InputError, StudyError
from tuner.handover.python_text import Python
from tuner.handover.setting import Setting
from tuner.handover.shape import Shape, lost_in_export, shape_of
from tuner.records.phases import Phase
from tuner.study_file.envs import EnvSpec
from tuner.study_file.yaml_text import to_yaml
from tuner.tools.files import read_model, write_whole
from tuner.tools.text import figure, joined
from tuner.training.arguments import callbacks, constructor_arguments, noise_of
from tuner.training.models import saved_statistics
from tuner.usercode import modules
from tuner.usercode.references import holds_reference
from tuner.usercode.run_folder import PLACEHOLDER

_EXPRESSIONS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")  # which the Zoo evaluates


class _Target(NamedTuple):
    """A setting's algorithm and environment, as the Zoo knows them."""

    algorithm: str
    env_id: str
    module: str  # that registers the id, or "" if none is needed
    shape: Shape

    @property
    def flags(self) -> str:
        flags = f"--algo {self.algorithm} --env {self.env_id}"
        if self.module:
            flags += f" --gym-packages {self.module}"
        return flags


def entry_file(setting: Setting) -> str:
    """Writes a Zoo file with the setting's entry, under comments that say how to use it."""
    target = _target(setting)
    usage = f"python -m rl_zoo3.train {target.flags} --conf-file THIS_FILE"
    scoring_env = setting.job(Phase.SEARCH, 0).scoring_env
    kwargs = _env_kwargs(scoring_env) if scoring_env else {}
    if kwargs:  # or it would evaluate without them
        pairs = [f"{name}:{Python().value(value)}" for name, value in kwargs.items()]
        usage += f" --eval-env-kwargs {shlex.join(pairs)}"
    comments = "".join(f"# {line}\n" for line in (usage, *caveats(setting)))
    return comments + to_yaml({target.env_id: _entry(setting, target.shape)}).replace(PLACEHOLDER, ".")


def caveats(setting: Setting) -> list[str]:
    """Lists the ways in which the Zoo trains or evaluates otherwise than the study did."""
    scheme = setting.params["seeding"]
    normalize = setting.params["normalize"]
    algorithm = setting.study.arms[setting.arm].definition
    job = setting.job(Phase.SEARCH, 0)
    assert job.env and job.scoring_env

    found = []
    if pretrained := job.extra("pretrained"):
        found.append(f"The study's runs started from a model. In the Zoo, add --trained-agent {pretrained}")
    if scheme not in ("independent", "native"):
        found.append(f"This result depends on {scheme} seeding, which the Zoo lacks. `--format script` keeps it.")
    if algorithm.plays_candidates and scheme != "native" and normalize:
        found.append("Here the normaliser was frozen during each iteration; in the Zoo it moves at every step.")
    own_gamma = normalize.get("gamma") if isinstance(normalize, dict) else None
    if "gamma" in job.params and own_gamma not in (None, job.params["gamma"]):
        found.append(f"The Zoo replaces normalize.gamma, which is {own_gamma} here, by the algorithm's gamma.")
    if job.env.id != job.scoring_env.id or job.env.wrappers != job.scoring_env.wrappers:
        found.append("The Zoo evaluates with the id and wrappers of training, and not with those of evaluation.env.")
    if any(isinstance(value, str) and value.startswith("lin_") for value in job.params.values()):
        found.append(
            "Here a lin_ schedule stops at 0. The Zoo's goes below 0 in an update that ends after n_timesteps, so "
            "make that a whole number of rollouts."
        )
    if job.definition.zoo_name == "maskable_ppo":
        found.append("The Zoo lacks MaskablePPO. Add it to rl_zoo3.ALGOS as maskable_ppo, and evaluate with masks.")
    if setting.handling.instances != "many":
        found.append("A process can hold only one instance, so add --vec-env subproc, and --eval-freq -1.")
    return found + lost_in_export(setting, seeds_generators=False)


def write_enjoy_folder(analysis: Analysis, setting: Setting, root: Path) -> tuple[str, list[str]]:
    """Writes a model and its entry where rl_zoo3.enjoy looks for them. Gives the user's message and warnings."""
    target = _target(setting)
    config = _entry(setting, target.shape)
    aids = target.shape.reward_aids
    wrappers = [entry for place, entry in enumerate(config.pop("env_wrapper", [])) if place not in aids.listed]
    name = target.env_id.replace("/", "-")
    parent = root / target.algorithm
    number = next(number for number in count(1) if not (parent / f"{name}_{number}").exists())

    files, origin = _model(analysis, setting)
    statistics = saved_statistics(files["model.zip"])
    if statistics:
        wrappers.append({"tuner.with_statistics": statistics._asdict()})
    if wrappers:
        config["env_wrapper"] = wrappers

    places = {"model.zip": f"{name}.zip", "vecnormalize.pkl": f"{name}/vecnormalize.pkl"}
    contents = {places[file]: content for file, content in files.items()}
    contents[f"{name}/config.yml"] = to_yaml(config).encode()
    for place, content in contents.items():
        write_whole(parent / f"{name}_{number}" / place, content)
    usage = f"{target.flags} -f {shlex.quote(str(root))} --exp-id {number}"
    warnings = [caveat for caveat in caveats(setting) if "lacks MaskablePPO" in caveat]
    if aids.built_in:
        warnings.append(
            f"The environment has {joined(aids.built_in)} inside, which the Zoo cannot leave out. "
            "The rewards that it sums are those of training, and not the task's own."
        )
    return f"Exported {setting}: {origin}. To watch it:\npython -m rl_zoo3.enjoy {usage}", warnings


def _model(analysis: Analysis, setting: Setting) -> tuple[dict[str, bytes], str]:
    """Gives the files of the setting's best kept model, or else of a new one, and says where they come from."""
    agent = analysis.agent
    if agent and (agent.trial.arm, agent.trial.setting) == (setting.arm, setting.number) and read_model(agent.model):
        return read_model(agent.model), f"the chosen agent, which scores {figure(agent.mean_reward)}"
    runs = analysis.runs[(analysis.runs.arm == setting.arm) & analysis.runs.model.notna()]
    if setting.number is not None:
        runs = runs[(runs.trial == setting.number) & (runs["repeat"] == setting.repeat)]
    best_first = runs.sort_values("mean_reward", ascending=False, key=analysis.study.scoring.merit)
    for run in best_first.itertuples():
        if files := read_model(Path(str(run.model))):
            origin = f"the best of its {len(runs)} test runs, so its score of {figure(run.mean_reward)} is optimistic"
            return files, origin
    outcome = setting.train(setting.job(Phase.RETRAIN, 0))
    if not outcome.files:
        raise StudyError(f"{setting} has no kept model, and a new run diverged: {outcome.run.cause}")
    return outcome.files, f"a newly trained model, which scores {figure(outcome.run.score)}"


def _target(setting: Setting) -> _Target:
    """Finds the Zoo's names for a setting, or refuses one that the Zoo cannot train."""
    algorithm = setting.study.arms[setting.arm].definition
    env = setting.study.env
    if algorithm.zoo_name is None or env is None:
        raise InputError(f"the Zoo cannot train {algorithm.name}; try --format script")
    shape = shape_of(setting)
    if shape.builder:
        raise InputError(f"the Zoo needs an id of Gymnasium's, but {env.id} is built as a class; try --format script")
    module, _, env_id = env.id.rpartition(":")
    return _Target(algorithm.zoo_name, env_id, module, shape)


def _entry(setting: Setting, shape: Shape) -> dict[str, Any]:
    """The setting's parameters under the Zoo's keys."""
    job = setting.job(Phase.RETRAIN, 0)
    assert job.env is not None
    arguments = constructor_arguments(job)
    floats = [] if shape.floats is None else [{"tuner:AsFloats": shape.floats}]
    entry = {"n_timesteps": job.timesteps} | job.params
    entry |= dict.fromkeys(NOISE) | noise_of(job)  # both keys, or neither
    entry |= {name: _expression(arguments.get(name)) for name in _EXPRESSIONS}
    entry["policy"] = job.params["policy"].replace(":", ".")
    entry["normalize"] = shape.normalize
    entry["env_kwargs"] = _env_kwargs(job.env) or None
    entry["env_wrapper"] = _dotted([*job.env.wrappers, *floats])
    entry["callback"] = _dotted([{call.name: call.kwargs} for call in callbacks(job)])
    ours = ("seeding", "device", "verbose", "tensorboard_log")  # the Zoo passes the last three itself
    entry = {name: value for name, value in entry.items() if value is not None and name not in ours}
    for name, value in entry.items():
        if holds_reference(value):
            raise InputError(f"the Zoo's files cannot hold the object in {name}; try --format script")
    return entry


def _env_kwargs(env: EnvSpec) -> dict[str, Any]:
    limit = {"max_episode_steps": env.max_episode_steps} if env.max_episode_steps else {}
    return limit | env.kwargs


def _dotted(calls: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """Renames wrappers or callbacks from `module:name` to the Zoo's `module.name`. It is None if there are none."""
    renamed = []
    for call in calls:
        renamed.append({name.replace(":", "."): kwargs for name, kwargs in call.items()})
    return renamed or None


def _expression(value: Any) -> str | None:
    return _ZooPython().value(value) if value else None


class _ZooPython(Python):
    """Writes source for the Zoo's eval, which knows `nn` and no other module."""

    def name(self, name: str) -> str:
        module, attribute = modules.split(name)
        if module == "torch.nn":
            return f"nn.{attribute}"
        return f"__import__('importlib').import_module({module!r}).{attribute}"
