"""Does the checkout give the very same bits as an earlier commit, on this machine?

    python benchmarks/unchanged.py COMMIT

It runs the studies of tests/traces.py and the whole of ars_seeding on both, which takes a few minutes.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def traces_of(tree, scratch):
    def python(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tree)}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=scratch, env=variables, check=True, capture_output=True).stdout

    scratch.mkdir()
    # Kernels that were just compiled can differ in the last bit from those loaded from the cache, so fill that first.
    python(ROOT / "tests/traces.py", "traces.json", "ars, compiled", "ppo, compiled")
    python(ROOT / "tests/traces.py", "traces.json")
    summary = json.loads(python("-m", "tuner.run", "--study", "ars_seeding", "--json"))
    return json.loads((scratch / "traces.json").read_text()) | {"ars_seeding": {"summary": summary}}


def main(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        then, now = traces_of(folder, Path(folder, "then")), traces_of(ROOT, Path(folder, "now"))
    for name in then:
        differing = [part for part in then[name] if then[name][part] != now[name][part]]
        print(f"{name}: {'differs in ' + ', '.join(differing) if differing else 'the same'}")
    return then != now


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
