"""Placing runs on GPUs, with stand-ins for those."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import aided
import pytest
import torch
from helpers import agent_study, check

from tuner.training import devices

IMAGES = aided.Screen.observation_space
CNN = {"policy": "CnnPolicy", "batch_size": 16}


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch, tmp_path):
    """Each has room for two such runs."""
    monkeypatch.setattr(devices, "user_cache_path", lambda *arguments, **options: tmp_path)
    cuda = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 2,
        get_device_properties=lambda index: SimpleNamespace(total_memory=4e9, uuid=index),
        empty_cache=lambda: None,
    )
    monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda}))


@pytest.mark.parametrize(
    ("params", "space", "device"),
    [
        (CNN, IMAGES, "cuda:0"),
        (CNN | {"device": "cpu"}, IMAGES, "cpu"),
        (CNN | {"device": "cuda:1"}, IMAGES, "cuda:1"),
        ({"policy": "MlpPolicy"}, IMAGES, "cpu"),
        ({"policy": "MlpPolicy"}, aided.Oven.observation_space, "cpu"),
        ({"policy": "MlpPolicy", "device": "cuda"}, aided.Oven.observation_space, "cuda:0"),
    ],
)
def test_a_cnn_takes_a_gpu_and_an_mlp_stays_on_the_cpu(params, space, device):
    with devices.placed(params, space) as got:
        assert got == device
    assert not torch.are_deterministic_algorithms_enabled()


def test_runs_spread_over_the_gpus_and_one_that_does_not_fit_waits():
    late = []

    def run_late():
        with devices.placed(CNN, IMAGES) as device:
            late.append(device)

    with ExitStack() as running:
        taken = [running.enter_context(devices.placed(CNN, IMAGES)) for _ in range(4)]
        assert taken == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]
        assert torch.are_deterministic_algorithms_enabled()
        waiting = threading.Thread(target=run_late)
        waiting.start()
        waiting.join(0.3)
        assert late == []
    waiting.join()
    assert late == ["cuda:0"]


def test_the_check_says_where_a_cnn_trains_and_how_far_runs_repeat():
    report = check(agent_study("ppo", "aided:Screen"))
    assert "on a GPU" in report.engines["main"]
    assert "need not repeat exactly" in str(report.warnings)
