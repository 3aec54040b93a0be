"""Where a run trains. A CNN takes a GPU if torch finds one, as in SB3. An MLP is faster on the CPU.

Workers are separate processes, and may belong to several studies. So they share the GPUs through lock files.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from filelock import FileLock, Timeout
from gymnasium import spaces
from platformdirs import user_cache_path

from tuner.envs.spaces import suits_cnn
from tuner.tools.values import Params

CONTEXT_BYTES = 0.8e9  # that CUDA takes in each process
BYTES_PER_INPUT = 60  # of a minibatch's pixels: as floats, with the values and slopes of an actor's and a critic's CNN
USABLE_SHARE = 0.85  # of a GPU's memory


def wants_gpu(params: Params, observations: spaces.Space) -> bool:
    """Whether the run leaves the choice of a GPU to tuner, and one is there."""
    given = params.get("device", "auto")
    has_cnn = suits_cnn(observations) and "Mlp" not in params["policy"] and "Linear" not in params["policy"]
    return (given == "cuda" or (given == "auto" and has_cnn)) and torch.cuda.is_available()


@contextmanager
def placed(params: Params, observations: spaces.Space) -> Iterator[str]:
    """The device, which is the run's until the block ends. It waits while no GPU has room."""
    if not wants_gpu(params, observations):
        given = params.get("device", "auto")
        yield "cpu" if given == "auto" else given
        return
    with ExitStack() as held:
        index = _take_room(held, _bytes_of_run(params, observations))
        held.enter_context(_deterministic())
        held.callback(torch.cuda.empty_cache)
        yield f"cuda:{index}"


def _bytes_of_run(params: Params, observations: spaces.Space) -> float:
    batch = params.get("batch_size") or params.get("n_steps", 1) * params.get("n_envs", 1)
    inputs = spaces.flatdim(observations) * (params.get("frame_stack") or 1)
    return CONTEXT_BYTES + BYTES_PER_INPUT * batch * inputs


def _take_room(held: ExitStack, needed: float) -> int:
    """Each GPU's memory is divided into parts, with a lock for each. A run takes its parts on the least busy GPU."""
    folder = user_cache_path("tuner", ensure_exists=True)
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    while True:
        with FileLock(folder / "gpus.lock"):
            free = [_free_parts(folder, gpu) for gpu in gpus]
            index = max(range(len(gpus)), key=lambda gpu: len(free[gpu]))
            wanted = min(-int(-needed // CONTEXT_BYTES), _parts(gpus[index]))
            if len(free[index]) >= wanted:
                for lock in free[index][:wanted]:
                    held.enter_context(lock)
                return index
        time.sleep(0.5)


def _parts(gpu: Any) -> int:
    return max(int(USABLE_SHARE * gpu.total_memory // CONTEXT_BYTES), 1)


def _free_parts(folder: Any, gpu: Any) -> list[FileLock]:
    """A lock ends with its process, so a run that was killed leaves nothing taken."""
    free = []
    for part in range(_parts(gpu)):
        lock = FileLock(folder / f"gpu-{gpu.uuid}-{part}.lock", blocking=False)
        with suppress(Timeout), lock:
            free.append(lock)
    return free


@contextmanager
def _deterministic() -> Iterator[None]:
    """An operation that has no deterministic form warns, and goes on."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
            yield
    finally:
        torch.use_deterministic_algorithms(before)
