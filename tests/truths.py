"""Training functions whose truth is known."""

import ctypes
import os
import random
import signal
import time
from pathlib import Path

import numpy as np

from tuner.records.seeds import derive


def bowl(params, seed, episode_seeds):
    """The best x is 0.3. With `log`, it records each call; with `sleep`, it takes an uneven time."""
    if "log" in params:
        with Path(params["log"]).open("a") as log:
            print(params.get("x"), seed, file=log)
    time.sleep(params.get("sleep", 0) * random.random() * 2)
    luck = np.random.default_rng([seed, params.get("stream", 0)]).normal() * params.get("noise", 0.1)
    truth = params.get("offset", 0) - (params.get("x", 0.3) - 0.3) ** 2
    return [
        truth + luck + params.get("episode_noise", 0.01) * np.random.default_rng(each).normal()
        for each in episode_seeds
    ]


def flat(params, seed, episode_seeds):
    return [np.random.default_rng(seed).normal()] * len(episode_seeds)


def constant(params, seed, episode_seeds):
    return [7.0] * len(episode_seeds)


def slope(params, seed, episode_seeds):
    return [params["x"]] * len(episode_seeds)


def one_two_nine(params, seed, episode_seeds):
    scores = dict(zip(derive(0, "search", range(3)).tolist(), (1.0, 2.0, 9.0), strict=True))
    return [scores.get(seed, 0.0)] * len(episode_seeds)


def lucky_a(params, seed, episode_seeds):
    searching = seed in derive(0, "search", range(100))
    return [{"A": 10.0 if searching else 0.0, "B": 5.0}[params["who"]]] * len(episode_seeds)


def mixed(params, seed, episode_seeds):
    """The best is n = 20, rate = 0.01, kind = b and gamma = 0.99."""
    loss = np.log(params["n"] / 20) ** 2 + np.log10(params["rate"] / 0.01) ** 2 + 2 * (params["kind"] != "b")
    loss += np.log10((1 - params["gamma"]) / 0.01) ** 2
    assert type(params["n"]) is int
    return [0.3 * np.random.default_rng(seed).normal() - loss] * len(episode_seeds)


def cliff(params, seed, episode_seeds):
    return [np.nan] * len(episode_seeds) if params["x"] > 0.5 else bowl(params, seed, episode_seeds)


def patchy(params, seed, episode_seeds):
    if params["x"] < -0.6:
        raise ValueError(params.get("message", "too low"))
    return cliff(params, seed, episode_seeds)


def broken(params, seed, episode_seeds):
    bowl(params, seed, episode_seeds)
    if not Path("mended").exists():
        raise ValueError(f"no licence for seed {seed}")
    return bowl(params, seed, episode_seeds)


def faulty_once(params, seed, episode_seeds):
    returns = bowl(params, seed, episode_seeds)
    try:
        Path(params["marker"]).touch(exist_ok=False)
    except FileExistsError:
        return returns
    if params["fault"] == "segfault":
        ctypes.string_at(0)
    if params["fault"] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if params["fault"] == "hang":
        time.sleep(600)
    raise RuntimeError("once")


def stuck(params, seed, episode_seeds):
    """Holds the GIL, as a simulator in C may."""
    bowl(params, seed, episode_seeds)
    ctypes.PyDLL(None).sleep(600)


def interrupted(params, seed, episode_seeds):
    """Ctrl-C in the calls that `helpers.interrupt_at` has named."""
    returns = bowl(params, seed, episode_seeds)
    if Path(f"stop_at_{len(Path(params['log']).read_text().splitlines())}").exists():
        raise KeyboardInterrupt
    return returns


def chatty(params, seed, episode_seeds):
    print("from Python")
    os.write(1, b"from C\n")
    return bowl(params, seed, episode_seeds)


def global_state(params, seed, episode_seeds):
    np.random.seed(seed)
    time.sleep(0.05)
    return (np.random.normal(size=len(episode_seeds)) - params["x"] ** 2).tolist()


def outage(params, seed, episode_seeds):
    """Raises from the call whose number is in the file `down_from`."""
    returns = bowl(params, seed, episode_seeds)
    if Path("down_from").exists() and len(Path(params["log"]).read_text().splitlines()) >= int(
        Path("down_from").read_text()
    ):
        raise ConnectionError("the licence server is down")
    return returns


def all_or_nothing(params, seed, episode_seeds):
    """Settings above 0.5 succeed on 6 seeds of 10, and the others never."""
    return [float(params["x"] > 0.5 and np.random.default_rng(seed).random() < 0.6)] * len(episode_seeds)


def uneven(params, seed, episode_seeds):
    """The best x is `best`. A run takes 3 ms at x = -1, and a hundred times as long at 1."""
    time.sleep(0.03 * 10 ** params["x"])
    return np.random.default_rng(seed).normal(0, 0.05) - (params["x"] - params["best"]) ** 2


def one_jackpot(params, seed, episode_seeds):
    return 100.0 * (seed == derive(0, "test", 0))


def meddling(params, seed, episode_seeds):
    """In its 8th call, it runs the Python in the file `meddle`."""
    returns = bowl(params, seed, episode_seeds)
    if len(Path(params["log"]).read_text().splitlines()) == 8:
        exec(Path("meddle").read_text(), {})
    return returns


def six_crashes(params, seed, episode_seeds):
    """Two slow runs, then six that crash, then quick ones."""
    replicate = derive(0, "test", range(12)).tolist().index(seed)
    time.sleep(0.6 if replicate < 2 else 0)
    if 2 <= replicate < 8:
        raise ValueError("this seed crashes")
    return 1.0


def crashes_often(params, seed, episode_seeds):
    if params["fragile"] and seed not in derive(0, "test", range(2)):
        raise ValueError("it broke")
    return 10 * params["fragile"] + np.random.default_rng(seed).normal()


def reporting(params, seed, episode_seeds):
    """Reports its progress until a file exists."""
    from tuner.executors.progress import reporting

    with reporting(lambda: {"steps": 7}):
        while not Path(params["until"]).exists():
            time.sleep(0.01)
    return 0.0
