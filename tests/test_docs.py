"""The manual's examples run, its links lead somewhere, and it names exactly the public surface."""

import inspect
import re
import secrets
import shlex
import shutil
from pathlib import Path

import habits
import objectives
import optuna
import pytest
from helpers import ROOT, agent_study, check, function_study, run
from pydantic import BaseModel
from stable_baselines3 import PPO

import tuner
from tuner.cli.arguments import parser
from tuner.executors.processes import Processes
from tuner.jobs import Outcome
from tuner.study_file.loading import StudyFile
from tuner.study_file.merging import merge
from tuner.study_file.model import Written
from tuner.study_file.space import Space
from tuner.study_file.yaml_text import Document

PAGES = {path.name: path for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.S | re.M)


def named(page):
    """The words that a page sets as code."""
    return set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`([^`\n]+)`", PAGES[page].read_text()))))


def follow(page, cli):
    """Run its commands and its Python, in order."""
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            cli(*shlex.split(line, comments=True)[1:])
    return names


@pytest.mark.slow
def test_the_tutorial_runs_from_top_to_bottom(cli):
    for name in ("windy_drone.py", "custom_env.yaml"):
        shutil.copy(ROOT / "studies" / name, ".")
    follow("tutorial.md", cli)
    assert Path("train.py").exists()
    assert {"report.html", "retrained", "zoo"} <= {path.name for path in Path("results/custom_env").iterdir()}
    assert tuner.load_results("custom_env").summary()["comparisons"][0]["verdict"] == "better"


@pytest.mark.slow
def test_the_pages_on_results_and_the_agent_run(cli):
    follow("results.md", cli)
    assert tuner.load_results("smoke").summary()["finished"]
    names = follow("agent.md", cli)
    assert names["env"].action_space.contains(names["action"])
    assert len(list(Path("results/smoke/videos").glob("*.mp4"))) == 2


@pytest.mark.slow
def test_the_page_on_time_runs(cli, monkeypatch):
    run_it, check_it, finish_it = (shlex.split(code)[1:] for _, code in blocks("time.md"))
    cli(*run_it)
    assert tuner.load_results("smoke").summary()["finished"]
    cli(*check_it)

    shutil.rmtree("results")
    with monkeypatch.context() as patch:
        press_ctrl_c(patch, at_run=4)
        cli(*run_it, status=130)
    stopped = tuner.load_results("smoke")
    assert not stopped.summary()["finished"]
    assert set(stopped.runs.phase) == {"search"}
    cli(*finish_it)
    summary = tuner.load_results("smoke").summary()
    assert summary["finished"]
    assert summary["arms"]["main"]["test_seeds"] == 10


def press_ctrl_c(patch, at_run):
    """When that many runs have come back from the workers."""
    receive, outcomes = Processes.receive, []

    def interrupted(executor, patience):
        received = receive(executor, patience)
        if received and isinstance(received[1], Outcome):
            outcomes.append(received[1])
        if len(outcomes) == at_run:
            raise KeyboardInterrupt
        return received

    patch.setattr(Processes, "receive", interrupted)


@pytest.mark.slow
def test_the_readme_and_the_page_on_rechecking_run_with_a_module_of_ones_own(cli):
    Path("my_module.py").write_text("from objectives import noisy as objective\nfrom probes import Walk as MyEnv\n")
    study = optuna.create_study(storage="sqlite:///old.db", study_name="old", direction="maximize")
    study.optimize(objectives.noisy, n_trials=20)
    suggest = follow("recheck.md", cli)["suggest"]
    assert "learning_rate" in suggest(optuna.create_study().ask())
    *_, (_, own_environment), (_, recheck) = blocks("README.md")
    assert recheck == blocks("recheck.md")[0][1]
    assert tuner.load_results("old_recheck").summary()["finished"]
    init, run_it, export = (shlex.split(line)[1:] for line in own_environment.splitlines())
    cli(*init)
    cli(
        *run_it, *(["--set", "timesteps=64", "--set", "search.runs=2", "--set", "test.seeds=2"])
    )  # whole, it takes minutes
    assert "PPO(" in cli(*export).out


def test_the_readme_shows_a_study_file_of_ten_lines():
    language, text = blocks("README.md")[0]
    assert language == "yaml"
    assert len(text.splitlines()) == 10
    Path("study.yaml").write_text(text)
    assert StudyFile("study.yaml").load().test.seeds == 10


@pytest.mark.slow
def test_the_examples_of_the_api_run(cli):
    names = follow("api.md", cli)
    assert names["results"].summary()["arms"]["main"]["search_runs"] == 20
    assert len(names["study"].trials) == 5
    assert len(names["episodes"].returns) == 5


@pytest.mark.slow
def test_the_examples_of_the_study_file_pass_the_check():
    text = "".join(code for language, code in blocks("study-file.md") if language == "yaml")
    Path("study.yaml").write_text(f"algorithm: ppo\ntimesteps: 1e5\n{text}")
    assert check("study.yaml").engines["main"].startswith("fast, stepping the real environment")


@pytest.mark.parametrize("page", PAGES)
def test_links_and_commands_lead_somewhere(page):
    text = PAGES[page].read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for script in re.findall(r"benchmarks/\w+\.py", text):
        assert (ROOT / script).exists()
    for line in "".join(code for language, code in blocks(page) if language == "sh").splitlines():
        if line.startswith("tuner "):
            parser().parse_args(shlex.split(line, comments=True)[1:])


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        nested = isinstance(field.default, BaseModel)
        yield from keys(type(field.default), f"{name}.") if nested else [prefix + name]


def test_the_reference_has_exactly_the_keys_of_a_study_file():
    table = PAGES["study-file.md"].read_text().split("## Keys")[1].split("##")[0]
    assert set(re.findall(r"^\| `(\S+)`", table, re.M)) == {*keys(Written), "env.wrappers", "env.instances"}


def test_the_api_page_names_all_that_is_public():
    commands = parser()._subparsers._group_actions[0].choices
    flags = {flag for command in commands.values() for flag in command._option_string_actions} - {"-h", "--help"}
    assert flags == {word for word in named("api.md") if word.startswith("--")}

    results = run(function_study(baseline={"params": {"x": 0}}))
    summary = results.summary()
    tables = results.trials, results.runs, results.episodes, results.curves
    public = {*commands, *tuner.__all__, *(name for name in dir(results) if not name.startswith("_"))}
    public |= {*summary, *summary["baseline"], *summary["comparisons"][0], *summary["arms"]["main"]["winners"][0]}
    public |= {column.replace("params_x", "params_NAME") for table in tables for column in table}
    assert public - named("api.md") == set()


@pytest.mark.parametrize("name", ["run_study", "load_results", "objective", "evaluate", "Seeder"])
def test_the_api_page_has_the_real_signatures(name):
    signature = inspect.signature(getattr(tuner, name))
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in signature.parameters.values()])
    assert f"`{name}{bare}`" in PAGES["api.md"].read_text()


@pytest.mark.slow
def test_the_plain_loop_gives_the_stored_returns(monkeypatch):
    monkeypatch.setattr("numpy.random.bit_generator.randbits", secrets.randbits)  # so that it is put back
    (_, env), (_, loop) = blocks("environments.md")
    shutil.copy(ROOT / "studies/windy_drone.py", ".")
    Path("study.yaml").write_text(f"algorithm: ppo\ntimesteps: 1\n{env}")
    check("study.yaml")
    names = {}
    exec(loop, names)
    for env in (habits.OwnBoat, habits.PythonBoat, habits.ForgetsSuper, habits.NewGeneratorBoat):
        results = run(agent_study("ppo", env, engine="sb3", test={"seeds": 1}), env.__name__)
        model = PPO.load(Path(results.runs.model[0], "model.zip"))
        assert list(names["returns"](model, env, results.episodes.episode_seed)) == results.episodes.reward.tolist()


@pytest.mark.slow
def test_the_examples_of_rewards_pass_the_check_without_a_warning():
    shutil.copy(ROOT / "studies/battery.py", ".")
    (_, study), (_, by_cost) = blocks("rewards.md")
    Path("study.yaml").write_text(study)
    assert check("study.yaml").warnings == []
    content = merge(Document(study, "study").content, Document(by_cost, "by cost").content, in_params=False)
    assert "no info['cost']" in check(content).engines["main"]


@pytest.mark.slow
def test_the_example_of_tasks_tunes_both_arms_alike():
    Path("my_ppo.py").write_text("from stable_baselines3 import PPO\n\nclass MyPPO(PPO):\n    pass\n")
    Path("study.yaml").write_text(blocks("tasks.md")[0][1])
    arms = StudyFile("study.yaml").load().arms
    stock, mine = (Space(arms[name].params).sampler_distributions() for name in ("stock", "mine"))
    assert "learning_rate" in stock
    assert mine == stock


@pytest.mark.slow
def test_the_example_of_compiled_dynamics_is_compiled():
    Path("cart.py").write_text(blocks("dynamics.md")[0][1])
    content = agent_study(env={"id": "cart:Cart", "max_episode_steps": 50})
    assert "own compiled dynamics" in check(content).engines["main"]
