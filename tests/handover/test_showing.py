"""Videos and exports show the agent as the study trained and scored it."""

import os
import shlex
import sys
from pathlib import Path

import carrying
import numpy as np
import pytest
from helpers import TESTS, agent_study, run, warm_python
from moviepy import VideoFileClip

pytestmark = pytest.mark.slow

HER = {"replay_buffer_class": "HerReplayBuffer", "batch_size": 8, "learning_starts": 8, "buffer_size": 99}
ONE_RUN = {"engine": "sb3", "test": {"seeds": 1}}


def test_a_video_of_her_moves_though_render_reuses_its_array(cli):
    run(agent_study("sac", {"id": "shown:Canvas", "max_episode_steps": 8}, 10, HER, **ONE_RUN))
    cli("video", "out", "--to", "films")
    with VideoFileClip(next(Path("films").iterdir())) as clip:
        brightness = [frame.mean() for frame in clip.iter_frames()]
    assert len(brightness) == 9
    assert np.diff(brightness).min() > 10


@pytest.mark.parametrize(("error", "needs_gl"), [("no single angle for GLOBAL", False), ("gladLoadGL error", True)])
def test_only_an_error_of_opengl_is_blamed_on_the_screen(error, needs_gl, cli, monkeypatch):
    env = {"id": "shown:Canvas", "kwargs": {"error": error}, "max_episode_steps": 8}
    run(agent_study("ppo", env, 32, **ONE_RUN))
    monkeypatch.setitem(sys.modules, "mujoco", sys.modules.get("mujoco", sys))
    assert ("needs OSMesa" in cli("video", "out", status=2).err) == needs_gl


def test_set_attr_reaches_the_environment_in_an_exported_script(cli):
    callback = [{"carrying:Promote": {"how": "set_attr"}}]
    run(agent_study("ppo", "carrying:Levelled", 64, {"callback": callback}, **ONE_RUN))
    carrying.Promote.hard_steps = None
    exec(cli("export", "out", "--format", "script").out, {})
    assert carrying.Promote.hard_steps == 64 - 55


def test_the_zoo_shows_the_true_return_of_an_agent_that_trained_on_normalised_rewards(cli):
    wrappers = [
        {"gymnasium.wrappers:ClipReward": {"max_reward": 2}},  # the task's own
        "gymnasium.wrappers:NormalizeReward",
        {"gymnasium.wrappers:ClipReward": {"min_reward": -1, "max_reward": 1}},
    ]
    results = run(agent_study("ppo", {"id": "shown:Wages-v0", "wrappers": wrappers}, 32, **ONE_RUN))
    printed = cli("export", "out", "--format", "enjoy")
    command = shlex.split(printed.out.splitlines()[-1])[1:]
    watched = warm_python(*command, "--no-render", "-n", 50, env=os.environ | {"PYTHONPATH": str(TESTS)}).stdout
    assert float(watched.split("Mean reward: ")[1].split()[0]) == results.episodes.reward[0] == 24
    assert "cannot leave out" not in printed.err


def test_a_reward_normaliser_that_the_zoo_cannot_leave_out_gets_a_warning(cli):
    run(agent_study("ppo", "shown:NormalisedWages-v0", 32, **ONE_RUN))
    assert "has NormalizeReward inside" in cli("export", "out", "--format", "enjoy").err
