"""The `tuner` command. Exit status: 0 done, 1 the study failed, 2 bad input, 130 interrupted."""

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Sequence

from tuner.cli.arguments import parser
from tuner.errors import InputError, StudyError
from tuner.tools.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    args.started = time.monotonic()  # a time limit counts the imports too
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup keeps its effect
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the cores are for the workers
        os.environ.setdefault(name, "1")
    gc.set_threshold(200_000)  # at the default, collecting is a quarter of the time that importing takes
    atexit.register(gc.freeze)  # nor need the last collection walk through it all
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from tuner.cli import commands

        getattr(commands, args.command)(args)
    except KeyboardInterrupt:
        hint = " Finished runs are stored, and the same command goes on." if "cluster" in args else ""
        print(f"\nInterrupted.{hint}", file=sys.stderr)
        return 130
    except (InputError, StudyError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0
