"""What an arm, the baseline and a subclass take from what is above them."""

import pytest
from helpers import agent_study, job_of, model_of
from stable_baselines3 import PPO

from tuner import InputError
from tuner.study_file.loading import StudyFile

LINEAR = "stable_baselines3.common.utils:LinearSchedule"


class OwnDefault(PPO):
    def __init__(self, *args, **kwargs):
        kwargs.setdefault("n_steps", 64)
        super().__init__(*args, n_epochs=3, **kwargs)


class NoSteps(PPO):
    def __init__(self, policy, env, seed=None, device="auto"):
        super().__init__(policy, env, n_steps=64, seed=seed, device=device)


def params_of(arm, params, **keys):
    return StudyFile(agent_study("ppo", params=params, **keys)).load().arms[arm].params


def test_the_baseline_gets_the_default_for_a_network_or_a_call_that_is_partly_searched():
    network = {"policy_kwargs": {"net_arch": {"pi": {"choices": [[8], [9]]}, "vf": [8]}, "ortho_init": False}}
    assert params_of("baseline", network)["policy_kwargs"] == {"ortho_init": False}
    schedule = {"call": LINEAR, "kwargs": {"start": {"low": 0.1, "high": 0.2}, "end": 0, "end_fraction": 1}}
    assert params_of("baseline", {"learning_rate": schedule})["learning_rate"] == 3e-4


@pytest.mark.parametrize("own", [{"call": "m:b", "kwargs": {"y": 1}}, {"import": "m:c"}])
def test_an_arm_that_names_another_object_inherits_no_arguments(own):
    inherited, arms = {"learning_rate": {"call": "m:a", "kwargs": {"x": 1}}}, {"a": {"params": {"learning_rate": own}}}
    assert params_of("a", inherited, compare=arms)["learning_rate"] == own


@pytest.mark.parametrize(("cls", "epochs"), [(OwnDefault, 3), (NoSteps, 10)])
@pytest.mark.slow
def test_a_subclass_keeps_the_values_that_it_sets_itself(cls, epochs):
    model, _ = model_of(job_of(agent_study(cls)))
    assert (model.n_steps, model.n_epochs) == (64, epochs)


@pytest.mark.parametrize(("asked", "steps", "used"), [(33, 100, 32), (34, 100, 34), (2, 9, 3), (500, 100, 100)])
def test_no_last_minibatch_has_one_sample_where_that_would_give_nan(asked, steps, used):
    job = job_of(agent_study("maskable_ppo", "habits:Shelf", params={"n_steps": steps, "batch_size": asked}))
    assert job.params["batch_size"] == used


@pytest.mark.parametrize(
    ("algorithm", "params", "cause"),
    [
        ("ppo", {"env_kwargs": {"g": {"low": 1, "high": 2, "schedule": "linear"}}}, "take a schedule"),
        ("td3", {"action_noise": {"import": "m:noise"}, "noise_std": 0.2}, "give one of the two"),
    ],
)
def test_a_value_that_would_be_lost_is_refused(algorithm, params, cause):
    with pytest.raises(InputError, match=cause):
        StudyFile(agent_study(algorithm, params=params)).load()


def test_arguments_that_json_alters_are_warned_of():
    file = StudyFile(agent_study(env={"id": "m:Grid", "kwargs": {"goal": (3, 3), "costs": {0: 1.5}, "size": [1, 2]}}))
    causes = [remark.split(",")[0] for remark in file.remarks(file.load())]
    assert causes == ["env.kwargs.goal is a tuple", "env.kwargs.costs has numbers as keys"]
