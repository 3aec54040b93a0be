"""The commands' arguments. This imports nothing slow, so --help is instant."""

from argparse import ArgumentParser

_ALGORITHMS = "ars, ppo, a2c, trpo, ppo_lstm, maskable_ppo, dqn, qrdqn, ddpg, td3, sac, tqc or crossq"


def parser() -> ArgumentParser:
    """Builds the parser of the `tuner` program, with a subparser for each command."""
    top = ArgumentParser("tuner", description="Tune Stable-Baselines3 agents, with results that hold on fresh seeds.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    _define_run(add_command("run", "run a study, or go on with it"))
    _define_finish(add_command("finish", "propose nothing more: race what a study has, and test the winner"))
    _define_ablate(add_command("ablate", "find out which of the winner's tuned values matter"))
    _define_recheck(add_command("recheck", "find out whether the best trial of an Optuna study was luck"))
    _define_init(add_command("init", "write a study file"))
    _define_check(add_command("check", "validate a study, try its environment, and estimate its time"))
    _define_show(add_command("show", "print a finished or running study"))
    _define_report(add_command("report", "write a study's report.html again"))
    _define_dashboard(add_command("dashboard", "open optuna-dashboard on this machine"))
    _define_retrain(add_command("retrain", "train the winner or any trial again"))
    _define_export(add_command("export", "export the winner, any trial, or the trained agent"))
    _define_video(add_command("video", "record episodes of the chosen agent"))
    return top


def _define_run(command: ArgumentParser) -> None:
    _add_study_file(command)
    command.add_argument("--out", metavar="DIR", help="the study's own folder (default: results/NAME)")
    command.add_argument("--storage", metavar="URL", help="a database to use instead of DIR/study.db")
    _add_training(command)


def _define_finish(command: ArgumentParser) -> None:
    _add_folder(command)
    _add_training(command)


def _define_ablate(command: ArgumentParser) -> None:
    _add_folder(command)
    command.add_argument("--arm", help="a tuned arm (default: the recommended one, or else the best tuned one)")
    command.add_argument(
        "--seeds",
        type=int,
        metavar="N",
        help="for each setting (default: test.seeds, or the fewest that can give a verdict)",
    )
    _add_training(command)


def _define_recheck(command: ArgumentParser) -> None:
    _add_training(command)
    command.add_argument("url", metavar="URL", help="its database, or the path of an SQLite or journal file")
    trainer = command.add_mutually_exclusive_group(required=True)
    trainer.add_argument("--objective", metavar="MODULE:FUNCTION", help="the study's own objective(trial)")
    trainer.add_argument("--study", metavar="FILE", help="a study file that searches the same parameters")
    command.add_argument("--name", help="which Optuna study, if there are several")
    command.add_argument("--top", type=int, default=10, metavar="N", help="how many trials to race (default: 10)")
    command.add_argument("--runs", type=int, default=50, metavar="N", help="of the race (default: 50)")
    command.add_argument("--seeds", type=int, default=30, metavar="N", help="of the test (default: 30)")
    command.add_argument("--out", metavar="DIR", help="for the results (default: results/NAME_recheck)")


def _define_init(command: ArgumentParser) -> None:
    algorithms = f"{_ALGORITHMS}; or module:Class, to compare a subclass with its parent"
    command.add_argument("--algorithm", required=True, metavar="NAME", help=algorithms)
    command.add_argument("--env", required=True, metavar="ID", help="an id, module:id or module:Class")
    command.add_argument(
        "--timesteps", metavar="N", help="per run (default: the Zoo entry's, or one that suits the algorithm)"
    )
    command.add_argument("--from-zoo", metavar="FILE", help="an RL Zoo file, whose entry becomes the baseline")
    command.add_argument("--to", metavar="FILE", help="where to write it (default: standard output)")


def _define_check(command: ArgumentParser) -> None:
    _add_study_file(command)
    command.add_argument("--workers", type=int, metavar="N", help="estimate the time on that many (default: all cores)")


def _define_show(command: ArgumentParser) -> None:
    _add_folder(command)
    command.add_argument("--json", action="store_true", help="print the summary as JSON")


def _define_report(command: ArgumentParser) -> None:
    _add_folder(command)
    command.add_argument("--csv", action="store_true", help="also write the tables as CSV")
    command.add_argument("--to", metavar="DIR", help="also write the table, methods and figures for a paper there")


def _define_dashboard(command: ArgumentParser) -> None:
    _add_folder(command)
    command.add_argument("--port", type=int, default=8080)


def _define_retrain(command: ArgumentParser) -> None:
    _add_setting(command)
    command.add_argument("--seed", type=int, help="the training seed (default: an unused one)")
    command.add_argument("--timesteps", metavar="N", help="default: the study's")
    command.add_argument("--replay", type=int, metavar="SEED", help="repeat the stored run that has this seed")
    command.add_argument("--to", metavar="DIR", help="for the model (default: a new one in FOLDER/retrained)")


def _define_export(command: ArgumentParser) -> None:
    _add_setting(command)
    command.add_argument(
        "--format",
        choices=["zoo", "enjoy", "script", "onnx"],
        required=True,
        help="an RL Zoo entry, a folder that rl_zoo3.enjoy loads, a Python script, or the agent as an ONNX graph",
    )
    command.add_argument(
        "--to", metavar="PATH", help="default: standard output, or FOLDER/zoo for enjoy; onnx needs it"
    )


def _define_video(command: ArgumentParser) -> None:
    _add_folder(command)
    command.add_argument("--arm", help="take the best test run of this arm, or of the baseline")
    _add_task(command)
    command.add_argument("--episodes", type=int, default=1, metavar="N", help="one file for each (default: 1)")
    command.add_argument("--to", metavar="DIR", help="default: FOLDER/videos")


def _add_training(command: ArgumentParser) -> None:
    """Adds the flags of a command that trains."""
    command.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores; 0: this process)")
    command.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to send the runs to")
    command.add_argument("--json", action="store_true", help="print the summary as JSON")


def _add_study_file(command: ArgumentParser) -> None:
    """Adds the flags that name a study file and override its keys."""
    command.add_argument("--study", required=True, metavar="NAME_OR_FILE", help="a file, or a name in studies/")
    command.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override one key, as in search.runs=20"
    )


def _add_folder(command: ArgumentParser) -> None:
    """Adds the arguments that name a stored study."""
    command.add_argument("folder", metavar="FOLDER", help="the study's folder, or its name")
    command.add_argument("--storage", metavar="URL", help="its database, if FOLDER does not lead there")


def _add_setting(command: ArgumentParser) -> None:
    """Adds the arguments that name one setting of a stored study."""
    _add_folder(command)
    command.add_argument("--arm", help="an arm, or baseline (default: the recommended one)")
    command.add_argument("--trial", type=int, help="default: the winner")
    command.add_argument("--repeat", type=int, help="which of search.repeats, from 0")
    _add_task(command)


def _add_task(command: ArgumentParser) -> None:
    command.add_argument("--task", help="which task, in a study of several")
