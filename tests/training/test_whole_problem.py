"""Searching the environment, scoring on another one, and other objectives."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import EVERY_TRAINER, agent_study, check, function_study, job_of, optuna_trials, outcome_of, run, write
from stable_baselines3 import PPO

from tuner import InputError, StudyError
from tuner.study_file.loading import StudyFile
from tuner.study_file.yaml_text import Document

BONUS = {"env_kwargs": {"bonus": {"low": 0, "high": 9}}}
TIP = {"env_wrapper": [{"problems:Tip": {"size": {"low": 0, "high": 9}}}]}
ONLY_ZOOM = {"env": {"wrappers": ["problems:Zoom"]}}
SMALL = {"search": {"runs": 4}, "timesteps": 40}


def shop(params=None, algorithm="ars", env="problems:Shop", **keys):
    return agent_study(algorithm, env, params=params, **SMALL | keys)


@pytest.mark.slow
def test_each_phase_scores_on_its_own_environment_and_training_on_the_searched_one():
    params = {"env_kwargs": BONUS["env_kwargs"] | {"window": {"choices": [3, 5]}}} | TIP
    evaluation = {"env": {"kwargs": {"data": 2, "bonus": 0}, "wrappers": []}, "episodes": 2}
    test = {"env": {"kwargs": {"data": 3}}, "variants": {"rich": {"data": 4}}, "seeds": 2}
    results = run(shop(params, "ppo", evaluation=evaluation, test=test))
    summary, runs = results.summary(), results.runs
    assert runs.groupby("phase").mean_reward.agg(set).to_dict() == {"search": {10}, "test": {15}}
    assert summary["arms"]["main"]["variants"]["rich"]["mean_reward"] == 20
    assert not any("very same actions" in each for each in summary["warnings"])
    won = summary["arms"]["main"]["params"]
    paid = 1 + won["env_kwargs"]["bonus"] + won["env_wrapper"][0]["problems:Tip"]["size"]
    curves = results.curves.query("phase == 'test'").groupby("arm").training_return.mean()
    assert curves.to_dict() == pytest.approx({"main": 5 * paid, "baseline": 5})
    model = PPO.load(Path(runs.query("arm == 'main'").model.dropna().iloc[0], "model.zip"))
    assert model.observation_space.shape == (won["env_kwargs"]["window"],)
    assert {"env_kwargs.bonus", "env_wrapper.0.problems:Tip.size"} <= optuna_trials("study/main/0")[0].params.keys()


def test_a_wrapper_that_is_listed_by_name_keeps_its_arguments_and_the_baseline_gets_its_defaults():
    wrappers = [{"problems:Zoom": {"factor": {"low": 1, "high": 3}}}, *TIP["env_wrapper"]]
    content = shop({"env_wrapper": wrappers}, evaluation={"env": {"wrappers": ["problems.Zoom"]}})
    study = StudyFile(content).load()
    envs = study.envs("main", {"env_wrapper": [{"problems:Zoom": {"factor": 1.5}}, {"problems:Tip": {"size": 1}}]})
    assert envs.evaluation.wrappers == envs.test.wrappers == [{"problems:Zoom": {"factor": 1.5}}]
    assert study.arms["baseline"].params["env_wrapper"] == [{"problems:Zoom": {}}]  # Tip has no default
    assert check(content).warnings == []
    (warning,) = check(content | {"evaluation": {"env": {"wrappers": []}}}).warnings
    assert "evaluation.env drops the wrapper problems:Zoom, which changes the observations" in warning


@pytest.mark.parametrize(
    "content",
    [
        shop(BONUS),
        shop(TIP | {"env_kwargs": {"window": {"low": 1, "high": 3, "type": "int"}}}),
        shop(compare={"a": {}, "b": {"params": {"env_kwargs": {"bonus": 1}}}}),
        shop({"env_kwargs": {"config": {"call": "problems:Config", "kwargs": {"pay": {"choices": [1, 2]}}}}}),
    ],
)
@pytest.mark.slow
def test_an_argument_that_pays_for_the_same_episode_is_refused_with_a_line_that_mends_it(content):
    with pytest.raises(InputError, match="changes the score of the very same episode") as refused:
        check(content)
    assert "window" not in str(refused.value)
    mended = Document(re.search(r"task. evaluation.env: (.*)", str(refused.value))[1], "the line").content
    for overlay in (mended, {}):
        assert check(content | {"evaluation": {"env": overlay}}).warnings == []


@pytest.mark.slow
def test_an_argument_that_changes_the_episodes_too_gets_a_warning():
    (warning,) = check(agent_study(env="Pendulum-v1", params={"env_kwargs": {"g": {"low": 1, "high": 12}}})).warnings
    assert "evaluation.env: {kwargs: {g: 10.0}}" in warning


@pytest.mark.slow
def test_a_bonus_that_only_a_trained_agent_reaches_stops_the_study_until_the_user_means_it():
    params = {"policy": "LinearPolicy", "policy_kwargs": None, "n_delta": 8, "learning_rate": 0.2, "delta_std": 0.2}
    params["env_kwargs"] = {"bonus": {"choices": [0, 10, 100]}}
    content = agent_study("ars", {"id": "aided:Harbour", "max_episode_steps": 30}, 10_000, params, search={"runs": 6})
    assert check(content).warnings == []
    with pytest.raises(StudyError, match=r"bonus changes the score.*evaluation.env: \{kwargs: \{bonus: 10.0\}\}"):
        run(content)
    assert run(content, overrides={"evaluation.env": {}}).summary()["finished"]


@pytest.mark.slow
def test_the_conclusion_says_when_sampled_actions_do_far_better():
    env = {"id": "aided:Switchback", "max_episode_steps": 100}
    summary = run(agent_study("ppo", env, 2000, evaluation={"episodes": 10})).summary()
    assert summary["arms"]["main"]["mean_reward"] == -100
    assert re.search("sampled actions do far better.*evaluation.deterministic: false", summary["conclusion"])
    assert "do not vary" not in str(summary)


def test_no_warning_if_the_metric_is_not_what_the_argument_changes():
    assert check(shop(BONUS, evaluation={"metric": "cost"})).warnings == []


@EVERY_TRAINER
def test_the_normalisers_statistics_carry_over_frozen(algorithm, engine):
    plain = agent_study(algorithm, "habits:Boat", 200, {"normalize": True}, engine=engine)
    tipped = plain | {"test": {"env": {"wrappers": [{"problems:Tip": {"size": 1}}]}}}
    assert outcome_of(job_of(tipped)).run.returns == pytest.approx(np.add(outcome_of(job_of(plain)).run.returns, 20))


@pytest.mark.parametrize("engine", ["fast", "sb3"])
@pytest.mark.parametrize(("reduce", "score"), {"last": 5, "sum": 15, "mean": 3, "min": 1, "max": 5}.items())
def test_the_steps_info_is_reduced(engine, reduce, score):
    content = shop(engine=engine, evaluation={"metric": "cost", "reduce": reduce, "episodes": 20})
    assert outcome_of(job_of(content, "search")).run.returns == [score] * 20


def negative(params, seed, episode_seeds):
    import truths

    return [-value for value in truths.patchy(params, seed, episode_seeds)]


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
@pytest.mark.parametrize("failure_reward", [None, -3])
@pytest.mark.slow
def test_minimising_a_score_and_maximising_its_negative_choose_the_same(sampler, failure_reward):
    high = function_study("patchy", 30, 10, search={"sampler": sampler}, baseline={"params": {"x": -0.5}})
    high["evaluation"]["failure_reward"] = failure_reward
    low = high | {"algorithm": negative}
    low["evaluation"] = {"episodes": 3, "direction": "Minimise", "failure_reward": failure_reward and -failure_reward}
    up, down = run(high, "up"), run(low, "down")
    assert down.runs.trial.tolist() == up.runs.trial.tolist()
    assert (-down.runs.mean_reward).equals(up.runs.mean_reward)
    ups, downs = up.summary(), down.summary()
    for key in ("params", "overstatement"):
        assert downs["arms"]["main"][key] == ups["arms"]["main"][key]
    for key in ("verdict", "probability_of_improvement"):
        assert downs["comparisons"][0][key] == ups["comparisons"][0][key]
    assert downs["comparisons"][0]["verdict"] == "better"
    values = [trial.value for trial in optuna_trials("study", "down")]
    assert min(values) == downs["arms"]["main"]["mean_reward"]


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "side"), [("return", "above"), ("cost", "below")])
def test_pruning_follows_the_direction_only_for_the_return(metric, side):
    evaluation = {"metric": metric, "reduce": "sum", "direction": "minimize", "episodes": 2}
    params, search = {"delta_std": {"low": 0.01, "high": 3, "log": True}}, {"runs": 30, "prune": True}
    runs = run(agent_study("ars", "problems:Costly", 800, params, evaluation=evaluation, search=search)).runs
    assert set(runs.query("state == 'pruned'").cause.str.extract(r"was (\w+)")[0]) == {side}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            shop({"env_kwargs": {"bonsu": {"low": 0, "high": 1}}}, env="problems:Strict"),
            "params.env_kwargs.bonsu: .*mean 'bonus'",
        ),
        (shop({"env_wrapper": [{"problems:Tip": {"sise": 1}}]}), "params.env_wrapper: .*mean 'size'"),
        (shop({"env_wrapper": [[1]]}), "params.env_wrapper: expected each entry"),
        (shop({"env_kwargs": {"window": {"low": 1.5, "high": 3}}}), "cannot build|integer"),
        (
            shop({"env_kwargs": {"window": {"choices": [2, 3]}}}, evaluation={"env": {"kwargs": {"window": 3}}}),
            "evaluation.env: its observation space",
        ),
        (
            shop({"env_wrapper": ["gymnasium.wrappers:NormalizeObservation", "problems:Zoom"]}, evaluation=ONLY_ZOOM),
            "evaluation.env.wrappers: it keeps problems.Zoom but drops the NormalizeObservation",
        ),
        (shop(test={"env": "Pendulum-v1"}), "test.env: its observation space"),
        (shop(evaluation={"metric": "final", "reduce": "sum"}), "evaluation.metric: .*every step needs it"),
        (shop(evaluation={"reduce": "mean"}), "evaluation.reduce: a return is the sum"),
        (shop(BONUS, search={"prune": True}), "search.prune: .*bonus changes the reward"),
        (shop({"callback": "problems:Config"}), "params.callback: .*no BaseCallback"),
        (shop({"seeding": "native"}, engine="fast"), "the fast engine cannot train this: native seeding"),
        (shop(evaluation={"failure_reward": -1e308}), "failure_reward: must lie between"),
        (
            shop(None, "ppo", suggest="problems:sample_raises"),
            r"suggest: .*ZeroDivisionError.*problems.py, line \d+, with .'n': 0",
        ),
        (shop(None, "ppo", suggest="problems:sample_misspelt"), "suggest: .*gama.*Did you mean 'gamma'"),
        (shop(None, "ppo", suggest="problems:sample_nothing"), "suggest: .*must return a dict"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_reported_with_its_line_before_anything_trains(content, message):
    with pytest.raises(InputError, match=rf"study.json, line 1: .*({message})"):
        run(write(content))
    assert not Path("out").exists()


@pytest.mark.slow
def test_objects_are_passed_and_stored_as_written_and_other_mappings_stay_data():
    config = {"call": "problems:Config", "kwargs": {"pay": 2}}
    kwargs = {"config": config, "tariff": {"import": 0.3, "export": 0.1}, "kind": {"import": "problems:Config"}}
    params = {"policy_kwargs": {"activation_fn": {"import": "torch.nn:ReLU"}}, "env_kwargs": {"limits": [0, np.inf]}}
    params["learning_rate"] = {"call": "problems:schedule", "kwargs": {"start": {"low": 0.01, "high": 0.1}}}
    results = run(shop(params, env={"id": "problems:Shop", "kwargs": kwargs}, baseline=None))
    assert set(results.runs.mean_reward) == {15}
    assert results.summary()["arms"]["main"]["params"]["learning_rate"]["call"] == "problems:schedule"
    assert Document.open(Path("out/resolved.yaml")).content["env"]["kwargs"] == kwargs


@pytest.mark.slow
def test_infinity_is_a_value_and_the_printed_json_stays_valid(cli):
    Path("study.yaml").write_text(
        "algorithm: ars\ntimesteps: 1\ntest: {seeds: 1}\nevaluation: {episodes: 1}\n"
        "env: {id: Hopper-v5, kwargs: {healthy_z_range: [0.7, .inf]}}\n"
        "params: {n_delta: 1, env_kwargs: {healthy_state_range: [-.inf, .Inf]}}"
    )
    for _ in ("new", "stored"):
        printed = cli("run", "--study", "study.yaml", "--workers", 0, "--json").out
        params = json.loads(printed, parse_constant=pytest.fail)["arms"]["main"]["params"]
        assert params["env_kwargs"] == {"healthy_state_range": ["-inf", "inf"]}
    with pytest.raises(InputError, match="finite"):
        StudyFile("study.yaml", {"params.delta_std": {"low": 0, "high": np.inf}}).load()


@pytest.mark.slow
def test_a_range_in_the_environments_own_kwargs_is_passed_with_a_warning():
    env = {"id": "problems:Shop", "kwargs": {"slippery": {"choices": [False, True]}}}
    assert "move it to params.env_kwargs" in str(run(agent_study(env=env)).summary()["warnings"])


def test_the_old_form_of_net_arch_is_read_as_sb3_reads_it():
    study = StudyFile(agent_study("ppo", params={"policy_kwargs": {"net_arch": [{"pi": [8], "vf": [4]}]}})).load()
    assert study.arms["main"].params["policy_kwargs"] == {"net_arch": {"pi": [8], "vf": [4]}}


@pytest.mark.slow
def test_a_study_of_default_ranges_takes_an_arm_with_a_param_and_a_new_one_is_told():
    content = {key: value for key, value in shop().items() if key != "params"}
    run(content)
    grown = content | {"compare": {"main": {}, "paired": {"params": {"seeding": "paired"}}}}
    for _ in ("grown", "again"):
        summary = run(grown).summary()
        assert [arm["search_runs"] for arm in (*summary["arms"].values(), summary["baseline"])] == [4, 4, 0]
    assert "Nothing is searched" in str(run(grown, "new").summary()["warnings"])


@pytest.mark.slow
def test_runs_with_nothing_to_search_are_remarked_on(cli):
    assert "Nothing is searched" in cli("check", "--study", write(function_study(params={"x": 0}))).err
    assert "Nothing is searched" not in str(run(agent_study()).summary()["warnings"])


def test_any_arms_name_gets_a_folder_of_its_own():
    results = run(agent_study(timesteps=1, compare={"学" * 90: {}, "A": {}, "a": {}}))
    assert len({path.name.casefold() for path in Path("out/models").iterdir()}) == 3
    assert all(Path(folder, "model.zip").exists() for folder in results.runs.model)


@pytest.mark.slow
def test_a_test_that_pays_more_is_not_taken_for_noise():
    content = agent_study("ars", "probes:Walk", 200, {"delta_std": {"low": 0.01, "high": 1}}, search={"runs": 12})
    noise = [
        run(content | {"test": {"seeds": 4, "env": {"kwargs": {"bonus": bonus}}}}, f"out{bonus}").summary()["arms"][
            "main"
        ]["variance"]
        for bonus in (0, 100)
    ]
    assert noise[1] == pytest.approx(noise[0], rel=1e-3)
