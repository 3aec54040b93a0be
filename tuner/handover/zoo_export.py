"""`tuner export --format zoo` and `--format enjoy`, in RL Zoo's formats."""

import shlex
from itertools import count
from pathlib import Path
from typing import Any

from tuner.algorithms.parameters import NOISE
from tuner.analysis import Analysis
from tuner.errors import InputError, StudyError
from tuner.handover.python_text import Python
from tuner.handover.setting import Setting
from tuner.handover.shape import Shape, lost_in_export, shape_of
from tuner.records.phases import Phase
from tuner.study_file.envs import EnvSpec
from tuner.study_file.yaml_text import to_yaml
from tuner.tools.files import write_whole
from tuner.tools.text import figure
from tuner.training.arguments import callbacks, constructor_arguments, noise_of
from tuner.training.models import saved_statistics
from tuner.usercode import modules
from tuner.usercode.references import holds_reference

_EXPRESSIONS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")  # which the Zoo evaluates


def entry_file(setting: Setting) -> str:
    algorithm, env_id, packages, shape = _names(setting)
    usage = f"python -m rl_zoo3.train --algo {algorithm} --env {env_id}{packages} --conf-file THIS_FILE"
    scored = setting.job(Phase.SEARCH, 0).scoring_env
    if scored and (kwargs := _env_kwargs(scored)):  # or it would evaluate without them
        pairs = (f"{name}:{Python().value(value)}" for name, value in kwargs.items())
        usage += f" --eval-env-kwargs {shlex.join(pairs)}"
    return "".join(f"# {line}\n" for line in (usage, *caveats(setting))) + to_yaml({env_id: _entry(setting, shape)})


def caveats(setting: Setting) -> list[str]:
    scheme, found = setting.params["seeding"], []
    if scheme not in ("independent", "native"):
        found.append(f"This result depends on {scheme} seeding, which the Zoo lacks. `--format script` keeps it.")
    if (
        setting.study.arms[setting.arm].definition.plays_candidates
        and scheme != "native"
        and setting.params["normalize"]
    ):
        found.append("Here the normaliser was frozen during each iteration; in the Zoo it moves at every step.")
    job, normalize = setting.job(Phase.SEARCH, 0), setting.params["normalize"]
    assert job.env and job.scoring_env
    if (
        isinstance(normalize, dict)
        and "gamma" in job.params
        and normalize.get("gamma") not in (None, job.params["gamma"])
    ):
        found.append(f"The Zoo replaces normalize.gamma, which is {normalize['gamma']} here, by the algorithm's gamma.")
    if (job.env.id, job.env.wrappers) != (job.scoring_env.id, job.scoring_env.wrappers):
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


def write_enjoy_folder(analysis: Analysis, setting: Setting, root: Path) -> str:
    algorithm, env_id, packages, shape = _names(setting)
    config, name = _entry(setting, shape), env_id.replace("/", "-")
    number = next(n for n in count(1) if not (root / algorithm / f"{name}_{n}").exists())
    files, origin = _model(analysis, setting)
    if statistics := saved_statistics(files["model.zip"]):
        config["env_wrapper"] = [*config.get("env_wrapper", []), {"tuner.with_statistics": statistics._asdict()}]
    places = {"model.zip": f"{name}.zip", "vecnormalize.pkl": f"{name}/vecnormalize.pkl"}
    contents = {places[file]: content for file, content in files.items()}
    for place, content in (contents | {f"{name}/config.yml": to_yaml(config).encode()}).items():
        write_whole(root / algorithm / f"{name}_{number}" / place, content)
    usage = f"--algo {algorithm} --env {env_id}{packages} -f {shlex.quote(str(root))} --exp-id {number}"
    return f"Exported {setting}: {origin}. To watch it:\npython -m rl_zoo3.enjoy {usage}"


def _model(analysis: Analysis, setting: Setting) -> tuple[dict[str, bytes], str]:
    """The best of the setting's kept models, or a new one if it has none."""
    runs = analysis.runs[(analysis.runs.arm == setting.arm) & analysis.runs.model.notna()]
    if setting.number is not None:
        runs = runs[(runs.trial == setting.number) & (runs["repeat"] == setting.repeat)]
    for run in runs.sort_values("mean_reward", ascending=False, key=analysis.study.scoring.merit).itertuples():
        paths = [Path(str(run.model), name) for name in ("model.zip", "vecnormalize.pkl")]
        if paths[0].exists():
            origin = f"the best of its {len(runs)} test runs, so its score of {figure(run.mean_reward)} is optimistic"
            return {path.name: path.read_bytes() for path in paths if path.exists()}, origin
    outcome = setting.train(setting.job(Phase.RETRAIN, 0))
    if not outcome.files:
        raise StudyError(f"{setting} has no kept model, and a new run diverged: {outcome.run.cause}")
    return outcome.files, f"a newly trained model, which scores {figure(outcome.run.score)}"


def _names(setting: Setting) -> tuple[str, str, str, Shape]:
    """The Zoo's names for the algorithm and the environment, the flag that imports the latter, and its shape."""
    algorithm, env = setting.study.arms[setting.arm].definition, setting.study.env
    if algorithm.zoo_name is None or env is None:
        raise InputError(f"the Zoo cannot train {algorithm.name}; try --format script")
    shape = shape_of(setting)
    if shape.builder:
        raise InputError(f"the Zoo needs an id of Gymnasium's, but {env.id} is built as a class; try --format script")
    module, _, env_id = env.id.rpartition(":")
    return algorithm.zoo_name, env_id, f" --gym-packages {module}" if module else "", shape


def _entry(setting: Setting, shape: Shape) -> dict[str, Any]:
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
    return ({"max_episode_steps": env.max_episode_steps} if env.max_episode_steps else {}) | env.kwargs


def _dotted(named: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    return [{name.replace(":", "."): kwargs for name, kwargs in each.items()} for each in named] or None


def _expression(value: Any) -> str | None:
    return _ZooPython().value(value) if value else None


class _ZooPython(Python):
    """For the Zoo's eval, which knows `nn` and no other module."""

    def name(self, name: str) -> str:
        module, attribute = modules.split(name)
        if module == "torch.nn":
            return f"nn.{attribute}"
        return f"__import__('importlib').import_module({module!r}).{attribute}"
