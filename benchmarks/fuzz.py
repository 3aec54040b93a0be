"""Fuzz one of the two parsers with atheris. Its only outcomes may be a study, or a clear input error.

    pip install atheris
    python benchmarks/fuzz.py study|zoo [-max_total_time=1200]

An input that takes over 10 s or 2 GB is a finding too. Findings are written to the current folder.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tuner", "ruamel"]):
    from tuner.algorithms import BUILT_IN
    from tuner.errors import InputError
    from tuner.handover.starter import starter_file, zoo_starter_file
    from tuner.study_file.loading import BUNDLED, StudyFile
    from tuner.study_file.model import Traits
    from tuner.study_file.yaml_text import to_yaml
    from tuner.usercode import modules

EXPRESSIONS = [
    "dict(net_arch=dict(pi=[256, 256], vf=[64]), activation_fn=nn.ReLU, log_std_init=-2, ortho_init=False)",
    "{'net_arch': [dict(pi=[8], vf=[8])], 'optimizer_class': RMSpropTFLike, 'optimizer_kwargs': {'eps': 1e-5}}",
    "dict(norm_obs=True, norm_reward=False, gamma=0.9)",
]


def refuse_import(name):
    """A study names modules to import, and a fuzzer must not pick them."""
    raise InputError(f"cannot import '{name}'")


def study(path, data):
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        loaded = StudyFile(path).load()
        to_yaml(loaded.as_file())
        loaded.model_dump_json()


def zoo(path, data):
    key = ("policy_kwargs", "normalize", "env_kwargs", "learning_rate")[len(data) % 4]
    path.write_text(to_yaml({"Pendulum-v1": {"n_timesteps": 1000, key: data.decode(errors="ignore")}}))
    with contextlib.suppress(InputError):
        zoo_starter_file(path, BUILT_IN["ppo"], "Pendulum-v1", None, Traits())


def main():
    modules.import_module, target = refuse_import, {"study": study, "zoo": zoo}[sys.argv[1]]
    files = [path.read_text() for path in BUNDLED.rglob("*.yaml")]
    files += [starter_file(algorithm, "Pendulum-v1", None, Traits()) for algorithm in BUILT_IN.values()]
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, text in enumerate(files if target is study else EXPRESSIONS):
            (corpus / str(number)).write_text(text)
        limits = ["-max_total_time=1200", "-timeout=10", "-rss_limit_mb=2048"]
        atheris.Setup(
            [sys.argv[0], str(corpus), *limits, *sys.argv[2:]], lambda data: target(Path(folder, "f.yaml"), data)
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
