"""Starting Python without its imports, which take up to eight seconds.

A template is a process that has done the imports and nothing else. Inside `forking`, `subprocess.Popen` gets a fork of
a template in place of a new interpreter. The fork is the caller's own child, runs the same command with the same
pipes, folder and variables, and is used once. So no test can leave anything in it for another.

Three things differ from a new interpreter. The modules are there already. Whatever is read at an import or inherited,
such as a limit, is the template's. And /proc shows the template's command and variables. A test that is about any of
those is marked `cold`, and calls `python` and not `warm_python`.
"""

import contextlib
import ctypes
import gc
import importlib
import inspect
import os
import runpy
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

SET_SUBREAPER = 36  # of prctl
FOR_AN_INSTANCE = (("tuner.envs.remote",),)  # the imports of a worker that holds one instance of an environment
TESTS = Path(__file__).resolve().parent
NOT_INHERITED = {"TUNER_WORKER", "PYTHONPATH"}  # by a template, from the command that it is started for
_START = "import sys; sys.path[:0] = sys.argv[2:]; __import__('warm').serve(int(sys.argv[1]))"


class Command(NamedTuple):
    arguments: list[str]  # of Python
    folder: str
    variables: dict[str, str]
    has_own_session: bool
    parent: int


# ---- In the process of the tests

_execute_child = subprocess.Popen._execute_child
_wanted = threading.local()
_templates = {}
_lock = threading.Lock()
_owner = os.getpid()


@contextlib.contextmanager
def forking(imports):
    """`imports` has the form of `Errand.preload`. Those that begin with the same module share a template."""
    _wanted.imports = imports if sys.platform == "linux" and os.getpid() == _owner else None
    try:
        yield
    finally:
        _wanted.imports = None


def fork_workers(patch=setattr):
    """From now on workers are forks, except while a variable is changed, since their imports might read it."""
    from tuner.executors.worker import Worker

    def variables():
        return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}

    def forked(method):
        def ask(worker, errand, *arguments, **options):
            imports = errand.preload or FOR_AN_INSTANCE
            with forking(imports if variables() == at_the_start else None):
                return method(worker, errand, *arguments, **options)

        return ask

    at_the_start = variables()
    patch(Worker, "start", forked(Worker.start))
    patch(Worker, "call", forked(Worker.call))


def _fork_or_execute(process, *arguments):
    imports, _wanted.imports = getattr(_wanted, "imports", None), None
    given = inspect.signature(_execute_child).bind(process, *arguments).arguments
    if not imports or given["args"][0] != sys.executable:
        return _execute_child(process, *arguments)
    command = Command(
        arguments=[*map(os.fspath, given["args"][1:])],
        folder=str(Path(given["cwd"] or ".").absolute()),
        variables=dict(given["env"] or os.environ),
        has_own_session=given["start_new_session"],
        parent=os.getpid(),
    )
    redirected = given["p2cread"], given["c2pwrite"], given["errwrite"]
    streams = [own if other == -1 else other for own, other in enumerate(redirected)]
    with _lock:
        # It is put back only after a whole exchange, so one that was interrupted is never asked again.
        template = _templates.pop(imports[0], None) or Template(command.variables)
        template.prepare(imports)
        process.pid = template.fork(command, streams)
        _templates[imports[0]] = template
    process._child_created = True
    pipes = "p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"
    process._close_pipe_fds(*(given[name] for name in pipes))


subprocess.Popen._execute_child = _fork_or_execute


class Template:
    """It ends when its connection closes, at the latest with this process."""

    def __init__(self, variables):
        near, far = socket.socketpair()
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(far.fileno()), str(TESTS), str(TESTS.parent)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                cwd="/",
                env={name: value for name, value in variables.items() if name not in NOT_INHERITED},
                start_new_session=True,
            )
        self._connection = Connection(near.detach())

    def prepare(self, imports):
        self._connection.send(imports)
        self._connection.recv()

    def fork(self, command, streams):
        """Its parent ends at once. An orphan goes to the nearest subreaper, which for that moment is this process."""
        prctl = ctypes.CDLL(None).prctl
        prctl(SET_SUBREAPER, 1)
        try:
            self._connection.send(command)
            with _socket_of(self._connection) as line:
                socket.send_fds(line, [b"."], streams)
            pid = self._connection.recv()
            self._connection.recv()  # its first parent is gone
            return pid
        finally:
            prctl(SET_SUBREAPER, 0)


def _socket_of(connection):
    return socket.socket(fileno=os.dup(connection.fileno()))


# ---- In a template and its forks


def serve(handle):
    gc.disable()
    before = dict(os.environ)
    with Connection(handle) as connection:
        command, streams = _wait_to_be_forked(connection)
    set_by_imports = dict(os.environ.items() - before.items())
    _take_over(command._replace(variables=set_by_imports | command.variables), streams)
    _run(*command.arguments)


def _wait_to_be_forked(connection):
    """Only a fork returns."""
    while True:
        try:
            message = connection.recv()
        except (EOFError, OSError):
            os._exit(0)
        if isinstance(message, Command):
            with _socket_of(connection) as line:
                streams = socket.recv_fds(line, 1, 3)[1]
            if _fork_an_orphan(connection):
                return message, streams
            for stream in streams:
                os.close(stream)
        else:
            with contextlib.suppress(Exception):  # the fork will meet that too, and report it in its own way
                _import(message)
            gc.freeze()
        connection.send("done")


def _import(imports):
    """Plain modules do without tuner, since a script may have to run where it cannot be imported."""
    if any(name.startswith("tuner") for name, *_ in imports):
        importlib.import_module("tuner.executors.keeper").preload(imports)
    else:
        for (name,) in imports:
            importlib.import_module(name)


def _fork_an_orphan(connection):
    """Says whether this is the orphan."""
    sys.stdout.flush()
    sys.stderr.flush()
    if between := os.fork():
        if os.waitpid(between, 0)[1] != 0:
            os._exit(1)
        return False
    if orphan := os.fork():
        connection.send(orphan)
        os._exit(0)
    return True


def _take_over(command, streams):
    deadline = time.monotonic() + 30
    while os.getppid() != command.parent:
        if time.monotonic() > deadline:
            os._exit(1)
        time.sleep(0.001)
    if command.has_own_session:
        os.setsid()
    for own, stream in enumerate(streams):
        os.dup2(stream, own)
        os.close(stream)
    os.chdir(command.folder)
    os.environ.clear()
    os.environ.update(command.variables)
    if numpy_random := sys.modules.get("numpy.random"):  # Python's own generator sees to that itself
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    gc.enable()


def _run(first, *rest):
    """As `python` does with these arguments. Nothing of the tests' own path is left."""
    folder = {"-c": "", "-m": str(Path.cwd())}.get(first, str(Path(first).absolute().parent))
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[: sys.path.index("") + 1] = folder, *given  # `-c` began the template's path with ""
    importlib.invalidate_caches()
    if first == "-c":
        sys.argv[:] = first, *rest[1:]
        exec(rest[0], vars(sys.modules["__main__"]))
    elif first == "-m":
        sys.argv[:] = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:] = first, *rest
        runpy.run_path(first, run_name="__main__")
