"""What a study says of the agent that it hands over."""

from collections.abc import Iterator

from tuner.analysis import Analysis
from tuner.analysis.agents import AgentSummary
from tuner.pages.facts import trial_name
from tuner.records.phases import Phase
from tuner.study_file.model import BASELINE
from tuner.tools.text import counted, figure, span


def agent_sentences(analysis: Analysis) -> Iterator[str]:
    """Gives the agent's own score, beside what a new training of the recommended setting is expected to score."""
    agent = analysis.agent
    if agent is None:
        return
    subject = f"The chosen agent is {_origin(analysis, agent)}"
    if agent.mean_reward is None:
        yield f"{subject}. It has no score, because it failed on fresh episodes: {agent.cause}"
        return
    episodes = counted(len(agent.episode_seeds), "fresh episode" if agent.is_fresh else "episode")
    interval = f" (95% interval {span(agent.interval)})" if agent.interval else ""
    mean = figure(agent.mean_reward, among=agent.interval)
    yield f"{subject}. It scores {mean}{interval} on {episodes}{_beside(analysis)}."
    if not agent.is_fresh:
        yield "It was chosen on the same levels or data, so that score may be optimistic."


def _origin(analysis: Analysis, agent: AgentSummary) -> str:
    trial = agent.trial
    arm = "the baseline" if trial.arm == BASELINE else trial.arm
    if analysis.study.arms[trial.arm].timesteps == 0:
        return f"the pretrained model of {arm}, as it is"
    if not trial.phase.rules.tunes:
        return f"a test run of {arm}"
    repeat = f" in repeat {trial.repeat}" if analysis.study.search.repeats > 1 else ""
    stage = "race" if trial.phase == Phase.RACE else "search"
    return f"a run of {trial_name(analysis.study, trial.setting or 0)} from the {stage} of {arm}{repeat}"


def _beside(analysis: Analysis) -> str:
    """With `evaluation.at: mean`, the test's scores are not those of trained agents, so the two are not compared."""
    chosen = str(analysis.recommended)
    arm = analysis.arms[chosen]
    if analysis.study.evaluation.at == "mean" or analysis.study.arms[chosen].timesteps == 0:
        return ""
    repeat = analysis.repeat_of(chosen)
    assert repeat is not None  # or it would not be recommended
    expected = arm.winners[repeat].mean_reward if analysis.scores[chosen].by_search else arm.mean_reward
    return f", where a new training is expected to score {figure(expected)}"
