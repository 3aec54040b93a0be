"""Workers under a simulated clock."""

import heapq
import time

from tuner.coordinator import study as coordinator
from tuner.executors.inline import Inline


class Simulated(Inline):
    """Workers on which a run's `sleep` takes no real time."""

    def __init__(self, monkeypatch, slots, stop_at=None):
        super().__init__()
        self.slots, self.now, self.stop_at, self._running, self._slept = slots, 1000.0, stop_at, [], 0.0
        monkeypatch.setattr(time, "sleep", lambda seconds: setattr(self, "_slept", self._slept + 100 * seconds))
        monkeypatch.setattr(time, "perf_counter", lambda: self._slept)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(coordinator, "open_executor", lambda study, options: self)

    def receive(self, patience):
        while self._waiting and len(self._running) < self.slots:
            before, (key, result) = self._slept, super().receive(None)
            heapq.heappush(self._running, (self.now + self._slept - before, id(result), key, result))
        self.now, _, key, result = heapq.heappop(self._running)
        if self.stop_at and self.now > 1000 + self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        return key, result

    def close(self):
        self._waiting.clear()
        self._running.clear()
