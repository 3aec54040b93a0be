"""Training functions that fail as simulators do."""

import atexit
import ctypes
import multiprocessing
import os
import resource
import subprocess
import time
from functools import cache
from pathlib import Path

import numpy as np

_state = {"is_connected": False, "kept": []}


def score(params, seed):
    return np.random.default_rng(seed).normal() - params.get("x", 0) ** 2


def note(name, text):
    with Path(os.environ.get("SIMULATORS_FOLDER", "."), name).open("a") as file:
        print(text, file=file)


def for_the_first_time(marker):
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def spoils_its_process(params, seed, episode_seeds):
    if _state["is_connected"]:
        raise RuntimeError("there is a connection already")
    _state["is_connected"] = True
    if for_the_first_time("tripped"):
        raise OSError("connection reset")
    _state["is_connected"] = False
    return score(params, seed)


def leaks_handles(params, seed, episode_seeds):
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    _state["kept"] += [os.open(os.devnull, os.O_RDONLY) for _ in range(12)]
    return score(params, seed)


def leaks_memory(params, seed, episode_seeds):
    _state["kept"].append(np.ones(8_000_000))
    if len(_state["kept"]) > 5:
        raise MemoryError
    return score(params, seed)


def crashes_beside_a_helper(params, seed, episode_seeds):
    """The helper is a fork, so it holds all the process's pipes."""
    helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,), daemon=True)
    helper.start()
    note("helpers", helper.pid)
    if for_the_first_time("crashed"):
        ctypes.string_at(0)
    helper.terminate()
    return score(params, seed)


@cache
def _start_server(folder):
    """It is in a session of its own, and nothing but its parent's parent will end it."""
    note(f"{folder}/helpers", subprocess.Popen(["sleep", "300"], start_new_session=True, env={}).pid)
    atexit.register(note, f"{folder}/exits", os.getpid())


def with_a_server(params, seed, episode_seeds):
    _start_server(params["folder"])
    time.sleep(params.get("sleep", 0))
    return score(params, seed)


def goes_down(params, seed, episode_seeds):
    """From the call whose number is in the file `down`, with a message that is never the same."""
    note("calls.log", seed)
    if Path("down").exists() and len(Path("calls.log").read_text().split()) >= int(Path("down").read_text()):
        raise ConnectionError(
            f"<Link {os.urandom(4).hex().translate(str.maketrans('0123456789', 'ghijklmnop'))}> broke"
        )
    if params.get("x", 0) < -0.7:
        raise ValueError("a bad region")
    return score(params, seed)


def odd_bytes(params, seed, episode_seeds):
    if seed % 3 == 0:
        raise RuntimeError("cannot load " + os.fsdecode(b"gel\xe4nde\x00.stl") + "x" * 100_000)
    return score(params, seed)
