"""The report's methods section, written so that a paper could use it."""

import json

from tuner.analysis import Analysis
from tuner.history import History
from tuner.pages.ablation import ablation_method
from tuner.pages.conclusion import units_of
from tuner.records.notices import findings_among
from tuner.records.phases import Phase
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import BASELINE, Study
from tuner.study_file.space import Choices, Range
from tuner.tools.text import counted, duration
from tuner.tools.values import Section

_SAMPLERS = {
    "auto": "a Gaussian process that models noise, by its upper confidence bound",
    "tpe": "Optuna's TPE sampler",
    "gp": "Optuna's Gaussian-process sampler",
    "random": "random sampling",
}


def methods(analysis: Analysis) -> dict[str, str]:
    """Writes the paragraphs of the methods section, by heading."""
    header = analysis.header
    versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
    paragraphs = {
        "Task": _task(analysis.study),
        "Environment": " ".join(findings_among(header.notices)),
        "Tuning": _tuning(analysis),
        "Test": _test(analysis),
        "Agent": _agent(analysis),
        "Lost runs": _lost_runs(analysis),
        "Ablation": ablation_method(analysis),
        "Compute": _compute(analysis),
        "Software": f"{versions}.",
    }
    return {heading: text for heading, text in paragraphs.items() if text}


def space_rows(history: History) -> list[list[str]]:
    """The search space as a table. Arms that search a parameter alike share a row."""
    arms_by_range: dict[tuple[str, str], list[str]] = {}
    for arm in history.study.tuned_arms():
        for name, dimension in history.dimensions(arm).items():
            arms_by_range.setdefault((name, _described(dimension)), []).append(arm)
    rows = [["parameter", "searched over", "in"]]
    for (name, described), arms in arms_by_range.items():
        rows.append([name, described, ", ".join(arms)])
    return rows


def _compute(analysis: Analysis) -> str:
    runs = analysis.runs
    engines = ", ".join(f"{name} ({count:,} runs)" for name, count in runs.engine.value_counts().items())
    return (
        f"{len(runs):,} runs took {duration(runs.seconds.sum())} of one core in all. Engine: {engines or 'none'}. "
        f"The study was started on {analysis.header.hardware}."
    )


def _described(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        return json.dumps(dimension.choices, ensure_ascii=False)
    notes = [f"{dimension.low:g} to {dimension.high:g}"]
    if dimension.type == "int":
        notes.append("integers")
    if dimension.log:
        notes.append("log scale of 1 - x" if dimension.log == "near_one" else "log scale")
    if dimension.step:
        notes.append(f"in steps of {dimension.step}")
    if dimension.schedule:
        notes.append("decaying linearly to 0")
    return ", ".join(notes)


def _task(study: Study) -> str:
    trainings = []
    for arm in study.arms.values():
        if arm.definition.is_function:
            trainings.append(f"the function {arm.algorithm}")
        else:
            start = f" from the model {arm.params['pretrained']}" if arm.params.get("pretrained") else ""
            trainings.append(f"{arm.definition.title}{start} for {arm.timesteps:,} timesteps")
    trained = " or ".join(dict.fromkeys(trainings))
    evaluation = study.evaluation
    sentences = [f"Each run trained {trained}{_on(study.env)}.", _score(study)]
    if study.env and evaluation.env:
        sentences.append(f"For scoring, the environment was changed by {_json(evaluation.env)}.")
    if study.env and study.test.env:
        sentences.append(f"For the test, it was changed by {_json(study.test.env)}.")
    better = "Lower" if evaluation.direction == "minimize" else "Higher"
    sentences.append(f"{better} scores are better.")
    return " ".join(sentences)


def _on(env: EnvSpec | None) -> str:
    if env is None:
        return ""
    options = _json(env, "id")
    if options == "{}":
        return f" on {env.id}"
    return f" on {env.id} with {options}"


def _json(section: Section, *left_out: str) -> str:
    return json.dumps(section.model_dump(exclude=set(left_out), exclude_defaults=True), ensure_ascii=False)


def _score(study: Study) -> str:
    evaluation = study.evaluation
    arms = study.arms.values()
    if all(arm.definition.is_function for arm in arms):
        return "Its score is the mean of what that returned."
    sampled = not evaluation.deterministic and any(not arm.definition.plays_candidates for arm in arms)
    actions = "stochastic" if sampled else "deterministic"
    episodes = counted(evaluation.episodes, "seeded episode")
    per_episode = "" if evaluation.metric == "return" else f" (each episode's {evaluation.reduce})"
    checkpoints = counted(evaluation.checkpoints, "checkpoint")
    when = {
        "last": "after the last update",
        "best": f"at the best of {checkpoints}, which was chosen on other episodes",
        "mean": f"at each of {checkpoints}",
    }
    return (
        f"Its score is the mean {evaluation.metric}{per_episode} of {episodes} {when[evaluation.at]}, "
        f"with {actions} actions and any normaliser frozen."
    )


def _agent(analysis: Analysis) -> str:
    agent = analysis.agent
    if agent is None:
        return ""
    scored = f"It was then scored on {counted(len(agent.episode_seeds), 'episode')} that nothing was chosen on."
    if agent.candidates == 1:
        return f"The agent was the only candidate. {scored}"
    return f"The agent won a race of the {agent.candidates} best saved models, on fresh episodes. {scored}"


def _lost_runs(analysis: Analysis) -> str:
    scoring = analysis.history.scoring
    if not any(run.is_lost for run in analysis.history.runs()):
        return ""
    if scoring.counts_losses:
        return "A run that crashed or diverged has no score. The number of such runs counted against a setting."
    return f"A run that crashed or diverged was given {scoring.failure_reward:g}."


def _tuning(analysis: Analysis) -> str:
    study = analysis.study
    search = study.search
    runs = analysis.runs
    proposed = (runs.phase == Phase.SEARCH).sum()
    raced = (runs.phase == Phase.RACE).sum()
    pruned = (runs.state == "pruned").sum()
    sentences = []
    if study.recheck:
        trials = counted(len(study.recheck.entrants), "best trial")
        sentences.append(f"The candidates were the {trials} of the Optuna study {study.recheck.source}.")
    elif proposed:
        seeds = f"{search.seeds_per_trial} training seeds per trial" if search.seeds_per_trial else "one seed at a time"
        sentences.append(
            f"Settings were proposed by {_SAMPLERS[search.sampler]}, with {seeds}. That took "
            f"{counted(proposed, 'run')}, in {counted(len(study.searches()), 'search', 'searches')}."
        )
    if pruned:
        sentences.append(f"{counted(pruned, 'run')} fell in the worst quarter at a checkpoint, and ended there.")
    if raced:
        sentences.append(
            f"The finalists raced by successive halving, in {counted(raced, 'run')} on fresh seeds that they shared."
        )
    elif proposed and analysis.header.looks:
        sentences.append("There was no race, so the search alone chose the winner.")
    if study.limits.time and sentences:
        sentences.append(f"The study had a time limit of {duration(study.limits.time)}.")
    return " ".join(sentences)


def _test(analysis: Analysis) -> str:
    study = analysis.study
    looks = len(analysis.header.looks)
    if not analysis.header.finished:
        tested = analysis.runs.reported.sum()
        if not tested:
            return ""
        return f"The test is not finished. {counted(tested, 'test run has', 'test runs have')} ended."
    who = "Each setting"
    if study.searches():
        who = "Each winner and the baseline" if BASELINE in study.arms else "Each winner"
    text = (
        f"{who} trained anew on {counted(study.test.seeds, 'test seed')}. All seeds derive from the root seed "
        f"{study.seed}, and no test seed was used in tuning. Intervals are Student's t over {units_of(study)}, "
        "adjusted for long tails."
    )
    if analysis.comparisons:
        text += (
            " Comparisons are paired by seed. They are Bonferroni-corrected for their number, and for testing again "
            f"as the study grows (this is test {looks}), to a family-wise error rate of 5%."
        )
    return text
