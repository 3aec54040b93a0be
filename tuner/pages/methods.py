"""The report's methods section, written so that a paper could use it."""

import json
from collections.abc import Iterator, Mapping

from tuner.analysis import Analysis
from tuner.analysis.aggregates import RESAMPLES
from tuner.history import History
from tuner.pages.ablation import ablation_method
from tuner.pages.cautions import lowered_values
from tuner.pages.conclusion import called, units_of
from tuner.pages.facts import has_earlier_test, has_repeats, variants_in_words
from tuner.pages.tasks import held_out_tasks
from tuner.records.notices import findings_among
from tuner.records.phases import Phase
from tuner.records.runs import runs_of
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import MAIN, Study
from tuner.study_file.space import Choices, Range
from tuner.tools.text import counted, duration, joined
from tuner.tools.values import Section

_SAMPLERS = {
    "auto": "a Gaussian process that models noise, by its upper confidence bound",
    "tpe": "Optuna's TPE sampler",
    "gp": "Optuna's Gaussian-process sampler",
    "random": "random sampling",
}
_ACROSS = {"shared": " for one setting that all tasks share", "each": " for each task apart"}


def methods(analysis: Analysis) -> dict[str, str]:
    """Writes the paragraphs of the methods section, by heading."""
    header = analysis.header
    versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
    paragraphs = {
        **(_tasks(analysis) if analysis.tasks else {"Task": _task(analysis.study)}),
        "Normalisation": _normalisation(analysis),
        "Environment": " ".join(findings_among(header.notices)),
        "Tuning": _tuning(analysis),
        "Lowered values": " ".join(_lowered(analysis)),
        "Budgets": " ".join(budget_sentences(analysis)),
        "Test": _test(analysis),
        "Variants": _variants(analysis.record.study),
        "Aggregates": _aggregates(analysis),
        "Agent": _agents(analysis) if analysis.tasks else _agent(analysis),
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


def proposer(study: Study) -> str:
    """Names what a study's settings came from."""
    if study.recheck:
        return f"a race of the best trials of the Optuna study {study.recheck.source}"
    return _SAMPLERS[study.search.sampler]


def budget_sentences(analysis: Analysis) -> Iterator[str]:
    """Says what each arm searched, and how many runs that took."""
    record = analysis.record
    study = record.study
    if study.recheck:
        yield f"The race took {counted(len(runs_of(record.search(MAIN))), 'run')}."
        return
    for name in study.tuned_arms():
        searches = [trials for key, trials in record.searches.items() if key.arm == name]
        runs = [run for trials in searches for run in runs_of(trials)]
        steps = sum(run.steps or 0 for run in runs)
        spent = counted(len(runs), "run") + (f" ({steps:,} timesteps)" if steps else "")
        if len(searches) > 1:
            spent += f" in {len(searches):,} searches"
        across = _ACROSS[study.arms[name].across] if study.tasks else ""
        searched = joined(list(record.dimensions(name)) or [str(study.arms[name].suggest)])
        yield f"The arm {name} searched {searched}{across}, with {spent}."
    if study.tuned_arms() and study.untuned_arms():
        yield f"Nothing was tuned for {joined([called(name) for name in study.untuned_arms()])}."


def _lowered(analysis: Analysis) -> Iterator[str]:
    for task, own in analysis.parts.items():
        for arm in own.study.arms:
            place = f"{called(arm)} on {task}" if task else called(arm)
            for name, ceiling, lowered, trials in lowered_values(own.history, arm):
                yield f"For {place}, {name} was lowered to {ceiling} in {lowered:,} of {counted(trials, 'trial')}."


def _variants(study: Study) -> str:
    if not study.test.variants:
        return ""
    return f"{variants_in_words(study)} The test's models were also scored on each. No verdict rests on those scores."


def _compute(analysis: Analysis) -> str:
    runs = analysis.runs
    counts = runs.engine.value_counts()
    engines = ", ".join(
        f"{name} ({counted(count, 'run')})" if len(counts) > 1 else name for name, count in counts.items()
    )
    return (
        f"The wall-clock times of the {counted(len(runs), 'run')} add up to {duration(runs.seconds.sum())}. "
        f"Engine: {engines or 'none'}. The study was started on {analysis.header.hardware}."
    )


def _described(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        choices = dimension.choices
        if isinstance(choices, dict) and all(label == value for label, value in choices.items()):
            choices = list(choices)
        return json.dumps(choices, ensure_ascii=False)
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


def _tasks(analysis: Analysis) -> dict[str, str]:
    """A paragraph on all tasks, and one on each."""
    tasks = analysis.record.study.tasks
    overview = f"The study has {counted(len(tasks), 'task')}: {joined(list(tasks))}. Each run trained on one."
    if held_out := held_out_tasks(analysis):
        overview += f" No search met {joined(held_out)}."
    paragraphs = {"Tasks": overview}
    for name, own in analysis.tasks.items():
        params = tasks[name].params
        fixed = f" The task fixes {json.dumps(params, ensure_ascii=False)}." if params else ""
        paragraphs[f"Task {name}"] = _task(own.study) + fixed
    return paragraphs


def _normalisation(analysis: Analysis) -> str:
    if not analysis.tasks:
        return ""
    record = analysis.record
    sentences = []
    by_rank = []
    for name, task in record.study.tasks.items():
        if task.score_range:
            zero, one = task.score_range
            sentences.append(f"On {name}, a score of {zero:g} counts as 0 and {one:g} as 1, with no clipping.")
        elif reference := record.header.references.get(name):
            by_rank.append(f"{name} ({counted(len(reference), 'reference run')})")
        else:
            by_rank.append(name)
    is_minimised = analysis.study.scoring.direction == "minimize"
    if by_rank:
        rank = "that did better" if is_minimised else "that did worse"
        sentences.append(
            f"On {joined(by_rank)}, a score counts as the share of that task's reference runs {rank}, with ties as "
            "half (Patterson et al., 2024, arXiv 2407.18840). Those are the study's own runs up to the task's first "
            "verdict, so such scores cannot be compared with another study's."
        )
    sentences.append(f"{'Lower' if is_minimised else 'Higher'} normalised scores are better.")
    return " ".join(sentences)


def _aggregates(analysis: Analysis) -> str:
    if not (analysis.tasks and analysis.header.finished):
        return ""
    drawn = "each task's runs apart"
    if any(scores.by_search for scores in analysis.scores.values()):
        drawn = "whole searches, or each task's runs apart where nothing was tuned"
    return (
        "A seed's score is the mean of one normalised run on each task, and the test mean and the verdicts rest on "
        "those. The mean's interval is widened where the tasks' own variances and skewness ask for it. "
        "The interquartile mean (IQM), the probability of improvement and the performance profiles are over "
        "all runs on all tasks (Agarwal et al., 2021, arXiv 2108.13264). Their 95% intervals are from a percentile "
        f"bootstrap of {RESAMPLES:,} resamples, which draws {drawn}. They are widened for small samples, and are not "
        "corrected for their number."
    )


def _task(study: Study) -> str:
    trainings = []
    for arm in study.arms.values():
        if arm.definition.is_function:
            trainings.append(f"the function {arm.algorithm}")
        elif arm.timesteps:
            start = f" from the model {arm.params['pretrained']}" if arm.params.get("pretrained") else ""
            trainings.append(f"{arm.definition.title}{start} for {arm.timesteps:,} timesteps")
    trained = " or ".join(dict.fromkeys(trainings))
    evaluation = study.evaluation
    untrained = {name: arm.params["pretrained"] for name, arm in study.arms.items() if arm.timesteps == 0}
    sentences = [f"A run of {called(name)} scored the model {model} as it is." for name, model in untrained.items()]
    if trained:
        sentences.append(f"{'Every other' if untrained else 'Each'} run trained {trained}{_on(study.env)}.")
    else:
        sentences.append(f"Each run played{_on(study.env)}.")
    sentences.append(_score(study))
    if study.env and evaluation.env:
        sentences.append(f"For scoring, the environment was changed by {_json(evaluation.env)}.")
    if study.env and study.test.env:
        sentences.append(f"For the test, the environment was changed by {_json(study.test.env)}.")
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


def _agents(analysis: Analysis) -> str:
    tasks_by_text: dict[str, list[str]] = {}
    for task, own in analysis.tasks.items():
        if text := _agent(own):
            tasks_by_text.setdefault(text, []).append(task)
    return " ".join(f"On {joined(tasks)}: {text}" for text, tasks in tasks_by_text.items())


def _agent(analysis: Analysis) -> str:
    agent = analysis.agent
    if agent is None:
        return ""
    which = "that nothing was chosen on" if agent.is_fresh else "of the same levels or data"
    scored = f"It was then scored on {counted(len(agent.episode_seeds), 'episode')} {which}."
    if agent.candidates == 1:
        return f"The agent was the only candidate. {scored}"
    return f"The agent won a race of the {agent.candidates} best saved models. {scored}"


def _lost_runs(analysis: Analysis) -> str:
    scoring = analysis.record.scoring
    if not any(run.is_lost for run in analysis.record.runs()):
        return ""
    if scoring.counts_losses:
        text = "A run that crashed or diverged has no score. The number of such runs counted against a setting."
        if analysis.tasks:
            text += (
                " The mean over the tasks leaves out each seed that has such a run. The IQM, the probability of "
                "improvement and the profiles rank it below all others."
            )
        return text
    return f"A run that crashed or diverged was given {scoring.failure_reward:g}."


def _first_proposals(analysis: Analysis) -> Iterator[str]:
    """Says which settings the searches began with, since those bring knowledge that cost no run of the budget."""
    header = analysis.header
    sources: list[tuple[Mapping[str, object], str]] = [
        (header.first_points, f"the best settings of the study {analysis.study.search.start_from}"),
        (header.anchors, "the baseline's values"),
        (header.portfolios, "settings from tuner's portfolio, which was chosen on benchmark tasks beforehand"),
    ]
    arms_by_start: dict[str, list[str]] = {}
    for arm in analysis.study.tuned_arms():
        if own := [source for by_arm, source in sources if by_arm.get(arm)]:
            arms_by_start.setdefault(joined(own), []).append(arm)
    for start, arms in arms_by_start.items():
        yield f"For {joined(arms)}, the first proposals were, as far as the budget allowed, {start}."


def _tuning(analysis: Analysis) -> str:
    study = analysis.record.study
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
            f"Settings were proposed by {proposer(study)}, with {seeds}. That took "
            f"{counted(proposed, 'run')}, in {counted(len(study.searches()), 'search', 'searches')}."
        )
        if search.repeats > 1:
            sentences.append(f"Each search was made {search.repeats:,} times, on other seeds.")
        sentences += _first_proposals(analysis)
    if analysis.held_out and any(study.arms[name].across == "each" for name in study.tuned_arms()):
        sentences.append("Where each task had its own search, a held-out task got the winner most like the others.")
    if pruned:
        sentences.append(f"{counted(pruned, 'run')} fell in the worst quarter at a checkpoint, and ended there.")
    if raced:
        sentences.append(
            f"The finalists raced by successive halving, in {counted(raced, 'run')} on fresh seeds that they shared."
        )
    elif proposed and analysis.header.looks and not has_earlier_test(analysis):
        sentences.append("There was no race, so the search alone chose the winner.")
    if study.limits.time and sentences:
        sentences.append(f"The study had a time limit of {duration(study.limits.time)}.")
    return " ".join(sentences)


def _tested(analysis: Analysis) -> Iterator[str]:
    """Says which settings were tested, on how many seeds."""
    study = analysis.study
    replicates = analysis.header.looks[-1].replicates
    each_task = " for each task" if analysis.tasks else ""
    seeds = counted(len(replicates[0]), "test seed") + each_task
    all_seeds = counted(sum(map(len, replicates)), "test seed") + each_task
    if has_repeats(analysis):
        yield f"Each of a tuned arm's {len(replicates):,} winners trained anew on {seeds}. Each repeat had other seeds."
    elif study.tuned_arms():
        yield f"{'Each' if len(study.searches()) > 1 else 'The'} winner trained anew on {seeds}."
    if untuned := study.untuned_arms():
        same = "those " if study.tuned_arms() else ""
        yield f"The test ran {joined([called(name) for name in untuned])} on {same}{all_seeds}."


def _test(analysis: Analysis) -> str:
    study = analysis.study
    looks = len(analysis.header.looks)
    if not analysis.header.finished:
        tested = analysis.runs.reported.sum()
        if not tested:
            return ""
        if has_earlier_test(analysis):
            return f"The {counted(tested, 'test run')} are from test {looks}, before the study grew."
        return f"The test is not finished. {counted(tested, 'test run has', 'test runs have')} ended."
    text = (
        f"{' '.join(_tested(analysis))} All seeds derive from the root seed {study.seed}, and no test seed was used "
        f"in tuning. Intervals are Student's t over {units_of(study)}, adjusted for long tails."
    )
    if analysis.comparisons:
        text += (
            " Comparisons are paired by seed. They are Bonferroni-corrected for their number, and for testing again "
            f"as the study grows (this is test {looks}), to a family-wise error rate of 5%."
        )
    return text
