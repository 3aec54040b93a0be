"""Environments of which a process, or a machine, can have only one."""

import ctypes
import socket
from typing import ClassVar

from habits import Clock


class SharedClock(Clock):
    shared: ClassVar[list] = [0]

    def __init__(self):
        self.clock = self.shared


class Licensed(Clock):
    taken = False

    def __init__(self):
        super().__init__()
        if Licensed.taken:
            self.refuse()
        Licensed.taken = True

    def refuse(self):
        raise RuntimeError("no licence is left")

    def close(self):
        Licensed.taken = False


class NeverLetsGo(Clock):
    """It can be opened once in a process's life."""

    taken = False

    def __init__(self):
        super().__init__()
        assert not NeverLetsGo.taken, "already initialised"
        NeverLetsGo.taken = True


class Segfaults(Licensed):
    def refuse(self):
        ctypes.string_at(0)


class ClosesForAll(Clock):
    """As pygame.quit() does."""

    running = False

    def __init__(self):
        super().__init__()
        ClosesForAll.running = True

    def reset(self, *, seed=None, options=None):
        assert ClosesForAll.running, "video system not initialised"
        return super().reset(seed=seed)

    def close(self):
        ClosesForAll.running = False


class OnAPort(Clock):
    def __init__(self, port):
        super().__init__()
        self.server = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.server.close()


class LateTorch(Licensed):
    """It imports torch only when it draws."""

    def pay(self, action):
        import torch

        return torch.rand(()).item()
