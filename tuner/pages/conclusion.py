"""What a study found, in a few sentences: what to use, by how much it wins, and what to do next."""

import shlex
from collections.abc import Iterator

from tuner import stats
from tuner.analysis import Analysis
from tuner.analysis.arms import episodes_share
from tuner.analysis.comparisons import fails_more_often, ignores_seeds
from tuner.pages.cautions import mismatches
from tuner.records import runs_of
from tuner.study_file.model import BASELINE, MAIN, Study
from tuner.text import counted, figure, in_words, joined, rounded, span

_RELATIONS = {"better": "is also better than", "worse": "is worse than", "undecided": "cannot be told from"}


def conclusion(analysis: Analysis) -> str:
    return " ".join(sentence for part in conclusion_parts(analysis).values() for sentence in part)


def conclusion_parts(analysis: Analysis) -> dict[str, list[str]]:
    chosen = analysis.recommended
    if not analysis.header.finished:
        return {"choice": ["The study has not finished, so there is no verdict yet."]}
    if chosen is None:
        return {"choice": ["No arm has a test score."], "doubts": [*_failures(analysis)]}
    if ignores_seeds(analysis.history):
        reason = (
            "Each setting scored the same on every seed, so the objective probably fixes its own, as with seed=0. "
            "Remove that, or use trial.number as the seed, and recheck with another --out."
        )
        return {"choice": ["There is no verdict, so keep the baseline."], "doubts": [reason]}
    return {
        "choice": [_choice(analysis, chosen), *_unreliable(analysis, chosen)],
        "evidence": [_score(analysis, chosen), *_margins(analysis, chosen), *_old_score(analysis)],
        "doubts": [
            *_failures(analysis),
            *(f"Warning: {each}" for each in mismatches(analysis.history)),
            *_scope(analysis),
        ],
    }


def called(arm: str) -> str:
    return "the baseline" if arm == BASELINE else arm


def units_of(study: Study) -> str:
    """What the intervals rest on."""
    if study.search.repeats == 1 or not study.searches():
        return "training seeds"
    has_untuned = len(study.tuned_arms()) < len(study.arms)
    return "repeated searches" + (", or over seeds where nothing was tuned" if has_untuned else "")


def _choice(analysis: Analysis, chosen: str) -> str:
    study = analysis.study
    if study.recheck:
        old = study.recheck.entrants[0].number
        setting = analysis.arms[MAIN]["winners"][0]["trial"]
        if chosen == MAIN:
            return f"Use main, which is trial {study.recheck.entrants[setting].number} of the old study."
        why = "it won the race too" if setting == 0 else "no other trial is proven better"
        return f"Keep the baseline, which is the old best trial ({old}): {why}."
    if chosen == BASELINE:
        rival = "no arm" if len(study.arms) > 2 else "nothing that was tried"
        return f"Use the baseline: {rival} is proven better."
    if len(study.arms.keys() - {BASELINE}) > 1:
        return f"Use {chosen}."
    if chosen in study.tuned_arms() and study.search.repeats > 1:
        return f"Use {chosen}."
    return f"Use {chosen}, the setting that {'won the search' if chosen in study.tuned_arms() else 'was tested'}."


def _unreliable(analysis: Analysis, chosen: str) -> Iterator[str]:
    """Only the user can say what a crash costs."""
    if steadier := [called(name) for name in analysis.ranking if fails_more_often(analysis.history, chosen, name)]:
        yield (
            f"But it fails significantly more often than {joined(steadier)}. "
            "To weigh that against its score, start a study with evaluation.failure_reward."
        )


def _score(analysis: Analysis, name: str) -> str:
    study, arm = analysis.study, analysis.arms[name]
    interval = f" (95% interval {span(arm['interval'])})" if arm["interval"] else ""
    seeds = counted(arm["test_seeds"], "fresh seed")
    if study.search.repeats > 1:
        seeds += f" for each of {study.search.repeats} repeats"
    lower = ", where lower is better," if study.scoring.direction == "minimize" else ""
    mean = figure(arm["mean_reward"], among=arm["interval"])
    whose = "Its winners'" if name in study.tuned_arms() and study.search.repeats > 1 else "Its"
    return f"{whose} mean test {study.score_name}{lower} is {mean}{interval} on {seeds}."


def _margins(analysis: Analysis, chosen: str) -> Iterator[str]:
    """In full against the best other arm and the baseline, and in a word against the rest."""
    rivals = [name for name in analysis.ranking if name != chosen]
    runner_up = next((name for name in rivals if name != BASELINE), None)
    rest: dict[str, list[str]] = {verdict: [] for verdict in _RELATIONS}
    for rival in rivals:
        if rival in (runner_up, BASELINE):
            yield from _margin(analysis, chosen, rival, is_one_of_many=len(rivals) > 1 and rival != BASELINE)
        else:
            rest[analysis.verdict(chosen, rival)].append(rival)
    if relations := [f"{_RELATIONS[verdict]} {joined(names)}" for verdict, names in rest.items() if names]:
        yield f"It {', and '.join(relations)}."


def _margin(analysis: Analysis, chosen: str, rival: str, is_one_of_many: bool) -> Iterator[str]:
    compared, merit = analysis.comparison(chosen, rival), analysis.study.scoring.merit
    if compared is None or compared["difference"] is None:
        return
    lead = merit(compared["difference"])
    other = f"the best other arm, {rival}," if is_one_of_many else called(rival)
    ends = sorted(merit(end) * (-1 if lead < 0 else 1) for end in compared["interval"] or ())
    by = f"by {figure(abs(lead), among=ends)}" + (f" (interval {span(ends)})" if ends else "")
    leader, follower = (chosen, rival) if lead > 0 else (rival, chosen)
    side = "ahead of" if lead > 0 else "behind"
    if compared["verdict"] != "undecided":
        yield f"It is {compared['verdict']} than {other} {by}, which is more than luck explains."
    elif lead == 0:
        yield f"It scores the same as {other.rstrip(',')}."
    elif fails_more_often(analysis.history, leader, follower):
        why = f"{called(leader)} fails significantly more often, and so is not called better"
        yield f"It is {side} {other} {by}, but {why}."
    else:
        yield f"It is {side} {other} {by}, which may be luck."


def _old_score(analysis: Analysis) -> Iterator[str]:
    baseline = analysis.arms.get(BASELINE, {})
    if analysis.study.recheck and (luck := baseline["overstatement"]) is not None:
        old, fresh = figure(baseline["search_reward"]), figure(baseline["mean_reward"])
        effect = f"{'overstated' if luck >= 0 else 'understated'} it by {figure(abs(luck))}"
        yield f"The old best trial scored {old} in its study and {fresh} on fresh seeds, so its old score {effect}."


def _failures(analysis: Analysis) -> Iterator[str]:
    history = analysis.history
    if any(arm["test_failures"] for arm in analysis.arms.values()):
        counts = [
            f"{arm['test_failures']} of {sum(map(len, history.test_runs(name)))} for {called(name)}"
            for name, arm in analysis.arms.items()
        ]
        yield f"Test runs that crashed or diverged: {joined(counts)}."
    searched = runs_of(trial for trials in history.searches.values() for trial in trials)
    if lost := sum(run.is_lost for run in searched):
        yield f"Before the test, {lost:,} of {len(searched):,} runs crashed or diverged."


def _scope(analysis: Analysis) -> Iterator[str]:
    study = analysis.study
    if len(study.tuned_arms()) > 1 and study.search.repeats == 1:
        yield (
            "Each arm was searched once, so this compares the settings that were found. "
            "To compare the arms themselves, raise search.repeats."
        )
    elif study.tuned_arms() and analysis.comparisons and study.search.repeats > 1:
        yield "The verdicts include the variation between searches, so they are about the arms."


def unseen_failures(analysis: Analysis) -> str | None:
    if analysis.recommended is None:
        return None
    seeds = analysis.arms[analysis.recommended]["test_seeds"] * analysis.study.search.repeats
    one_in = int(1 / stats.unseen_rate(seeds))
    how_often = f"about one run in {in_words(one_in)}" if one_in > 1 else "most runs"
    return f"A test on {counted(seeds, 'seed')} can miss a failure that strikes {how_often}."


def next_steps(analysis: Analysis) -> list[str]:
    folder, chosen, study = shlex.quote(str(analysis.folder)), analysis.recommended, analysis.study
    if not analysis.header.finished:
        return [f"Run the same command again to go on, or test the best setting so far with: tuner finish {folder}"]
    if chosen is None or ignores_seeds(analysis.history):
        return []
    steps = []
    rival = next((name for name in analysis.ranking if name != chosen), None)
    compared = analysis.comparison(chosen, rival or chosen) or {}
    for unit, key, now in (
        ("seeds", "test.seeds", study.test.seeds),
        ("repeats", "search.repeats", study.search.repeats),
    ):
        if more := compared.get(f"more_{unit}"):
            how = f"{'--seeds' if study.recheck else key} to about {rounded(now + more):,}"
            if more <= 30 * now:
                steps.append(f"To settle {called(chosen)} against {called(str(rival))}, raise {how} and run it again.")
    if not study.arms[chosen].definition.is_function:
        arm = "" if chosen == analysis.best_arm else f" --arm {shlex.quote(chosen)}"
        steps.append(f"For a training script with these settings, run: tuner export {folder}{arm} --format script")
        steps.append(f"For a trained agent, call: tuner.load_results({str(analysis.folder)!r}).load_agent()")
    return steps


def noise_advice(analysis: Analysis) -> str | None:
    """Whether more episodes or more seeds would sharpen the best arm's score."""
    if analysis.best_arm is None:
        return None
    parts = analysis.arms[analysis.best_arm]["variance"]
    if parts["seed"] == parts["episode"] == 0:
        return "The scores do not vary, so neither more seeds nor more episodes would help."
    if (share := episodes_share(parts, analysis.study.evaluation.episodes)) is None:
        return None
    if share > 0.25:
        advice = "more episodes would help, as would more seeds"
    else:
        advice = "more seeds would help, and more episodes would not"
    return (
        f"For {analysis.best_arm}, the luck of the episodes is {share:.0%} of the noise in a run's score, so {advice}."
    )
