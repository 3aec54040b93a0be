"""The commands' arguments. This imports nothing slow, so --help is instant."""

from argparse import ArgumentParser

_NAMES = "ars, ppo, a2c, trpo, ppo_lstm, maskable_ppo, dqn, qrdqn, ddpg, td3, sac, tqc or crossq"


def parser() -> ArgumentParser:
    top = ArgumentParser("tuner", description="Tune Stable-Baselines3 agents, with results that hold on fresh seeds.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )

    run = _on_file(command("run", "run a study, or go on with it"))
    run.add_argument("--out", metavar="DIR", help="the study's own folder (default: results/NAME)")
    run.add_argument("--storage", metavar="URL", help="a database to use instead of DIR/study.db")
    _trains(run)

    _trains(_on_results(command("finish", "propose nothing more: race what a study has, and test the winner")))

    recheck = _trains(command("recheck", "find out whether the best trial of an Optuna study was luck"))
    recheck.add_argument("url", metavar="URL", help="its database, or the path of an SQLite or journal file")
    trainer = recheck.add_mutually_exclusive_group(required=True)
    trainer.add_argument("--objective", metavar="MODULE:FUNCTION", help="the study's own objective(trial)")
    trainer.add_argument("--study", metavar="FILE", help="a study file that searches the same parameters")
    recheck.add_argument("--name", help="which Optuna study, if there are several")
    recheck.add_argument("--top", type=int, default=10, metavar="N", help="how many trials to race (default: 10)")
    recheck.add_argument("--runs", type=int, default=50, metavar="N", help="of the race (default: 50)")
    recheck.add_argument("--seeds", type=int, default=30, metavar="N", help="of the test (default: 30)")
    recheck.add_argument("--out", metavar="DIR", help="for the results (default: results/NAME_recheck)")

    init = command("init", "write a study file")
    init.add_argument("--algorithm", required=True, type=str.lower, metavar="NAME", help=_NAMES)
    init.add_argument("--env", required=True, metavar="ID", help="an id, module:id or module:Class")
    init.add_argument(
        "--timesteps", metavar="N", help="per run (default: the Zoo entry's, or one that suits the algorithm)"
    )
    init.add_argument("--from-zoo", metavar="FILE", help="an RL Zoo file, whose entry becomes the baseline")
    init.add_argument("--to", metavar="FILE", help="where to write it (default: standard output)")

    check = _on_file(command("check", "validate a study, try its environment, and estimate its time"))
    check.add_argument("--workers", type=int, metavar="N", help="estimate the time on that many (default: all cores)")

    show = _on_results(command("show", "print a finished or running study"))
    show.add_argument("--json", action="store_true", help="print the summary as JSON")

    report = _on_results(command("report", "write a study's report.html again"))
    report.add_argument("--csv", action="store_true", help="also write the tables as CSV")

    dashboard = _on_results(command("dashboard", "open optuna-dashboard on this machine"))
    dashboard.add_argument("--port", type=int, default=8080)

    retrain = _on_setting(command("retrain", "train the winner or any trial again"))
    retrain.add_argument("--seed", type=int, help="the training seed (default: an unused one)")
    retrain.add_argument("--timesteps", metavar="N", help="default: the study's")
    retrain.add_argument("--replay", type=int, metavar="SEED", help="repeat the stored run that has this seed")
    retrain.add_argument("--to", metavar="DIR", help="for the model (default: a new one in FOLDER/retrained)")

    export = _on_setting(command("export", "export the winner or any trial"))
    export.add_argument(
        "--format",
        choices=["zoo", "enjoy", "script"],
        required=True,
        help="an RL Zoo entry, a folder that rl_zoo3.enjoy loads, or a Python script",
    )
    export.add_argument("--to", metavar="PATH", help="default: standard output, or FOLDER/zoo for enjoy")

    video = _on_results(command("video", "record episodes of the recommended agent"))
    video.add_argument("--arm", help="an arm, or baseline (default: the recommended one)")
    video.add_argument("--episodes", type=int, default=1, metavar="N", help="one file for each (default: 1)")
    video.add_argument("--to", metavar="DIR", help="default: FOLDER/videos")
    return top


def _trains(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores; 0: this process)")
    command.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to send the runs to")
    command.add_argument("--json", action="store_true", help="print the summary as JSON")
    return command


def _on_file(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("--study", required=True, metavar="NAME_OR_FILE", help="a file, or a name in studies/")
    command.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override one key, as in search.runs=20"
    )
    return command


def _on_results(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("folder", metavar="FOLDER", help="the study's folder, or its name")
    command.add_argument("--storage", metavar="URL", help="its database, if FOLDER does not lead there")
    return command


def _on_setting(command: ArgumentParser) -> ArgumentParser:
    _on_results(command)
    command.add_argument("--arm", help="an arm, or baseline (default: the recommended one)")
    command.add_argument("--trial", type=int, help="default: the winner")
    command.add_argument("--repeat", type=int, help="which of search.repeats, from 0")
    return command
