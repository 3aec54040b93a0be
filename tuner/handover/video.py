"""`tuner video`: episodes of a test run's agent, through Gymnasium's own recorder."""

import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RecordVideo

from tuner.agent import Agent, agent_of, choose_run
from tuner.analysis import Analysis
from tuner.errors import InputError
from tuner.tools.files import write_whole
from tuner.tools.text import figure
from tuner.training.episodes import View, play, seed_actions

_REMEDY = 'To be recorded, it must take render_mode="rgb_array", and its render() must return an image'
# As in OpenGL, EGL, gladLoadGL, GLFWError and eglQueryString. The capitals tell these from words such as "angle".
_NAMES_OPENGL = re.compile(r"GL\b|GL(FW|X|Error)|OSMesa|\be?gl[A-Z]|\bglfw")


def record(analysis: Analysis, arm: str | None, episodes: int, to: str | None) -> Iterator[str]:
    """Records a run's first test episodes, so that none is picked for its looks. Gives a line for each file."""
    if not find_spec("moviepy"):
        raise InputError("recording needs moviepy. In tuner's checkout, run: pip install '.[video]'")
    trial, run = choose_run(analysis, arm, None)
    if not 1 <= episodes <= len(run.episode_seeds):
        raise InputError(f"--episodes must be from 1 to the study's {len(run.episode_seeds):,}, not {episodes}")
    if analysis.study.defaults.traits.slots:
        raise InputError("a VecEnv cannot be recorded here. Put SB3's VecVideoRecorder around the agent's make_env()")
    _need_no_screen()
    folder = Path(to or analysis.folder / "videos").absolute()
    deterministic = analysis.study.evaluation.deterministic
    agent = agent_of(analysis, trial, run)
    with closing(_filmable(agent)) as env, tempfile.TemporaryDirectory() as scratch:
        recorder = RecordVideo(env, f"{scratch}/new", episode_trigger=lambda episode: True)
        for index, seed in enumerate(run.episode_seeds[:episodes]):
            seed_actions(agent.model, seed, deterministic)
            with redirect_stdout(sys.stderr):
                total, steps, _ = play(agent, View(None), recorder, seed, deterministic)
                recorder.stop_recording()
            path = folder / f"{analysis.header.folder_name(trial.arm)}-{run.seed}-episode-{index}.mp4"
            recorded = Path(scratch, "new", f"rl-video-episode-{index}.mp4")
            write_whole(path, recorded.read_bytes())
            yield f"Wrote {path}: a return of {figure(total)} in {steps:,} steps."


def _need_no_screen() -> None:
    """Tells the usual renderers to draw off screen, unless the user has chosen otherwise."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("MPLBACKEND", "Agg")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "egl")


def _filmable(agent: Agent) -> gym.Env:
    """Makes the agent's environment so that it renders images, or says why it cannot.

    It is tried on an instance of its own, since some environments remember their resets.
    """
    kwargs = {"render_mode": "rgb_array"}
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                env = agent.make_env(**kwargs)
            except TypeError:  # it may draw images without being asked
                kwargs = {}
                env = agent.make_env()
            with closing(env):
                env.reset(seed=0)
                frame = env.render()
    except InputError:
        raise
    except Exception as error:  # the user's code may raise anything
        needs_gl = _NAMES_OPENGL.search(repr(error)) and "mujoco" in sys.modules
        remedy = "With no screen, MuJoCo needs OSMesa or EGL, such as Debian's libosmesa6" if needs_gl else _REMEDY
        raise InputError(f"the environment cannot render ({error!r}). {remedy}") from None
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3):
        raise InputError(f"the environment cannot render: it gave {type(frame).__name__}. {_REMEDY}")
    return _Drawing(agent.make_env(**kwargs))


class _Drawing(gym.Wrapper):
    """Declares the `render_mode` that the recorder goes by, which not every environment sets."""

    render_mode: Any = "rgb_array"

    def render(self) -> Any:
        """Copies the frame, since the recorder keeps it and the environment may draw the next one over it."""
        return np.array(self.env.render())
