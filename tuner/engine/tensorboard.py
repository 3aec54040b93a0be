"""The fast engine writes its log through the model's logger, under SB3's names."""

import math
import time
from typing import Any

MOST_POINTS = 500  # of a run, since ARS can do thousands of iterations in a second


class Log:
    """A log spaces a run's points evenly over its timesteps, and adds the speed to each."""

    def __init__(self, model: Any, timesteps: int) -> None:
        self._logger = model.logger
        self.is_kept = bool(model.logger.output_formats)
        self._timesteps = timesteps
        self._gap = timesteps / MOST_POINTS
        self._next_due = 0.0
        self._start_time = time.perf_counter()

    def next_due(self) -> int:
        """Give the steps at which the next point is to be written, or else those of the whole run."""
        return math.ceil(self._next_due) if self.is_kept else self._timesteps

    def is_due(self, steps: int) -> bool:
        """Say whether a point is to be written after this many steps. The last one always is."""
        return self.is_kept and (steps >= self._next_due or steps >= self._timesteps)

    def write(self, steps: int, values: dict[str, Any]) -> None:
        """Write one point."""
        seconds = time.perf_counter() - self._start_time
        for name, value in values.items():
            self._logger.record(name, value)
        self._logger.record("time/fps", int(steps / seconds))
        self._logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self._logger.record("time/total_timesteps", steps, exclude="tensorboard")
        self._logger.dump(steps)
        self._next_due = steps + self._gap
