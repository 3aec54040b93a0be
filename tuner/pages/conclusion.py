"""What a study found, in a few sentences: what to use, how sure that is, and what to do next."""

import shlex
from collections.abc import Iterator

from tuner.analysis import Analysis, stats
from tuner.analysis.arms import ArmSummary, WinnerSummary, episodes_share
from tuner.analysis.comparisons import Comparison
from tuner.pages.agent import agent_sentences
from tuner.pages.cautions import better_sampled, doubts_about_scores, failing_pays
from tuner.pages.facts import has_earlier_test, how_the_test_differs
from tuner.pages.settings import is_same_setting
from tuner.pages.tasks import score_name, task_sentences
from tuner.records.runs import runs_of
from tuner.study_file.model import BASELINE, MAIN, Study
from tuner.tools.text import counted, figure, in_words, joined, rounded, span

MOST_NAMED = 4  # rivals in one sentence
ENOUGH_SEEDS = 30  # to meet a failure that strikes one run in ten
AFFORDABLE = 30  # times the present test, beyond which a larger one is not advised


def conclusion(analysis: Analysis) -> str:
    return " ".join(sentence for part in conclusion_parts(analysis).values() for sentence in part)


def conclusion_parts(analysis: Analysis) -> dict[str, list[str]]:
    """The sentences of the conclusion, by part: the choice, the evidence, the agent and the doubts."""
    chosen = analysis.recommended
    if not analysis.header.finished:
        state = "It is running." if analysis.is_running else "It has stopped."
        earlier = ["The test scores here are from an earlier test, before the study grew."]
        return {
            "choice": ["The study has not finished, so there is no verdict yet.", state],
            "evidence": earlier if has_earlier_test(analysis) else [],
        }
    if analysis.pays_to_fail:
        return {"choice": ["Nothing can be recommended."], "doubts": [failing_pays(analysis.record.study)]}
    if chosen is None:
        return {"choice": ["No arm has a test score."], "doubts": [*_failures(analysis), *_failures_before(analysis)]}
    against_all = analysis.settings_against_rivals(chosen)
    comparisons = [comparison for comparison in against_all if _is_rival(analysis, comparison.b)]
    warnings = doubts_about_scores(analysis)
    return {
        "choice": [_choice(analysis, chosen), *_certainty(comparisons, analysis.scores[chosen].by_search)],
        "evidence": [*_scores(analysis, chosen), *_margins(analysis, comparisons), *_old_score(analysis)],
        "tasks": list(task_sentences(analysis)),
        "agent": list(agent_sentences(analysis)),
        "doubts": [
            *_to_settle(analysis, comparisons),
            *_limit_of_proof(analysis, comparisons),
            *_failures(analysis),
            *(f"Warning: {warning}" for warning in warnings),
            *_scope(analysis),
        ],
    }


def called(arm: str) -> str:
    """The name of an arm within a sentence."""
    return "the baseline" if arm == BASELINE else arm


def units_of(study: Study) -> str:
    """Names the independent units that the intervals rest on."""
    if study.search.repeats == 1 or not study.searches():
        return "training seeds"
    if len(study.tuned_arms()) < len(study.arms):
        return "repeated searches, or over seeds where nothing was tuned"
    return "repeated searches"


def _is_rival(analysis: Analysis, arm: str) -> bool:
    """Whether an arm is worth comparing the recommended one with."""
    if analysis.study.recheck and analysis.arms[MAIN].winners[0].trial == 0:
        return False  # the old best trial won its recheck, so both arms are the same setting
    return bool(analysis.scores[arm].all_runs)  # it has none if its search found nothing


def _choice(analysis: Analysis, chosen: str) -> str:
    study = analysis.study
    if study.recheck:
        old = study.recheck.entrants[0].number
        setting = analysis.arms[MAIN].winners[0].trial
        if chosen == MAIN:
            assert setting is not None
            return f"Use main, which is trial {study.recheck.entrants[setting].number} of the old study."
        why = ": it won the race too" if setting == 0 else ""
        return f"Keep the baseline, which is the old best trial ({old}){why}."
    if chosen == BASELINE or len(study.arms.keys() - {BASELINE}) > 1:
        return f"Use {called(chosen)}."
    if chosen not in study.tuned_arms():
        return f"Use {chosen}, the setting that was tested."
    if study.search.repeats > 1:
        return f"Use {chosen}."
    if analysis.record.study.arms[chosen].across == "each":
        return f"Use {chosen}, with the setting that won each task's search."
    return f"Use {chosen}, the setting that won the search."


def _certainty(comparisons: list[Comparison], has_other_winners: bool) -> Iterator[str]:
    """Says how sure the recommendation is, which is as sure as its weakest lead."""
    if not comparisons:
        return
    unproven = _unproven(comparisons)
    close = [comparison for comparison in unproven if comparison.certainty == "toss-up" or comparison.lead <= 0]
    if not unproven and has_other_winners:
        yield f"Its lead over {_rivals(comparisons)} is proven."
    elif not unproven:
        yield "It is proven to be the best."
    elif all(comparison.obstacle == "ignored seed" for comparison in unproven):
        against = f" against {_rivals(unproven)}" if len(unproven) < len(comparisons) else ""
        yield f"That is not proven, and there is no verdict{against}."
    elif close:
        yield f"That is not proven: it is a toss-up with {_rivals(close)}."
    else:
        yield "It is likely the best, but that is not proven."


def _unproven(comparisons: list[Comparison]) -> list[Comparison]:
    return [comparison for comparison in comparisons if comparison.verdict != "better"]


def _rivals(comparisons: list[Comparison]) -> str:
    names = [called(comparison.b) for comparison in comparisons]
    if len(names) <= MOST_NAMED:
        return joined(names)
    named = names[: MOST_NAMED - 1]
    return joined([*named, f"{len(names) - len(named)} others"])


def _scores(analysis: Analysis, name: str) -> Iterator[str]:
    """States the test mean. With repeats, it is that of the setting that is handed over, and not the arm's."""
    study = analysis.study
    arm = analysis.arms[name]
    scores = analysis.scores[name]
    lower = ", where lower is better," if study.scoring.direction == "minimize" else ""
    over = " over the learning curve" if analysis.record.study.evaluation.at == "mean" else ""
    mean_test = f"mean test {score_name(analysis)}{over}{lower}"
    own = scores.of_winner(arm.repeat)
    seeds = counted(len(own.values), "fresh seed")
    if len(own.values) < len(own.all_runs):
        finished = "finished every task" if analysis.tasks else "finished"
        seeds = f"the {len(own.values):,} of {len(own.all_runs):,} fresh seeds on which it {finished}"
    elif len(analysis.tasks) > 1:
        seeds += f" for each of {len(analysis.tasks)} tasks"
    lost = sum(run.is_lost for run in own.all_runs)
    if lost and not study.scoring.counts_losses:
        seeds += f", with {counted(lost, 'lost run')} counted as {figure(study.scoring.failure_reward)}"
    if not scores.by_search:
        yield f"Its {mean_test} is {_mean(arm)} on {seeds}."
        return
    yield (
        f"Its setting is the winner of repeat {arm.repeat}, whose own {mean_test} is "
        f"{_mean(arm.winners[arm.chosen_repeat])} on {seeds}. That winner tested best of {len(scores.runs)}, "
        "which flatters its mean, and its interval allows for that."
    )


def _mean(summary: ArmSummary | WinnerSummary) -> str:
    mean = figure(summary.mean_reward, among=summary.interval)
    if summary.interval:
        return f"{mean} (95% interval {span(summary.interval)})"
    return mean


def _margins(analysis: Analysis, comparisons: list[Comparison]) -> Iterator[str]:
    """States the leads: in full over the best other arm, the baseline and the best that lost runs keep behind."""
    against_arms = [comparison for comparison in comparisons if comparison.b != BASELINE]
    for comparison in comparisons:
        if comparison.b == BASELINE or len(comparisons) == 1:
            yield _margin(analysis, comparison, called(comparison.b))
        elif comparison is against_arms[0]:
            yield _margin(analysis, comparison, f"the best other arm, {comparison.b},")

    rest = against_arms[1:]
    if fragile := next((comparison for comparison in rest if comparison.obstacle == "lost runs"), None):
        yield _margin(analysis, fragile, fragile.b)
        rest.remove(fragile)
    beaten = [comparison for comparison in rest if comparison.verdict == "better"]
    unproven = _unproven(rest)
    if beaten:
        yield f"It is also better than {_rivals(beaten)}."
    if unproven:
        yield f"It is not proven better than {_rivals(unproven)}."


def _margin(analysis: Analysis, comparison: Comparison, other: str) -> str:
    """States the lead over one rival, which `other` introduces."""
    merit = analysis.study.scoring.merit
    rival = called(comparison.b)
    is_proven = comparison.verdict == "better"
    if not analysis.scores[comparison.b].is_measured:
        relation = "better than" if is_proven else "ahead of"
        unscored = "none of its test runs came to a score"
        if analysis.tasks:
            unscored = "none of its test seeds came to a score on every task"
        return f"It is {relation} {rival}, which has no mean, because {unscored}."
    if comparison.difference is None:
        return f"It and {rival} have no score on the same seed."
    if comparison.lead == 0:
        same = ", which has the same values" if is_same_setting(analysis, comparison.a, comparison.b) else ""
        rule = ", and a tie goes to the baseline" if comparison.a == BASELINE else ""
        return f"It scores the same as {other.rstrip(',')}{same}{rule}."
    lead = merit(comparison.difference)
    sign = -1 if lead < 0 else 1  # the sentence says "behind", so its numbers are turned
    ends = sorted(sign * merit(end) for end in comparison.interval or ())
    by = f"by {figure(abs(lead), among=ends)}"
    if ends:
        by += f" (interval {span(ends)})"
    if is_proven and ends and ends[0] > 0:
        return f"It is better than {other} {by}, which is more than luck explains."
    if is_proven:
        return f"It is better than {other.rstrip(',')}, which loses more runs than luck explains."
    if lead < 0 and comparison.lead < 0 and not analysis.scores[comparison.a].by_search:
        return f"It is behind the best winner of {other} {by}, but that may be luck, and it leads over all the winners."
    if lead < 0 and comparison.lead < 0:
        return f"Over all their searches, the arm is behind {other} {by}, but its best winner tested better."
    if lead < 0:
        return f"Where both finish, it is behind {other} {by}, but {rival} loses more runs."
    reasons = {
        "lost runs": "but it fails significantly more often, and so is not called better",
        "too few": "but the test is too small to prove any lead",
        "ignored seed": "but nothing shows how much of that is luck",
    }
    reason = reasons.get(str(comparison.obstacle), "which may be luck")
    return f"It is ahead of {other} {by}, {reason}."


def _to_settle(analysis: Analysis, comparisons: list[Comparison]) -> Iterator[str]:
    """Says what it would take to prove the recommendation."""
    constant = [comparison for comparison in comparisons if comparison.obstacle == "ignored seed"]
    if constant:
        who = "Each setting" if len(constant) == len(comparisons) else f"It and {_rivals(constant)}"
        yield _ignored_seed(analysis.study, who)

    untied = [comparison for comparison in comparisons if comparison.lead]
    if any(comparison.obstacle == "lost runs" for comparison in untied):
        yield "Only you can say what a lost run costs. To settle it, start a study with evaluation.failure_reward."

    provable = [comparison for comparison in untied if comparison.obstacle in ("luck", "too few")]
    if provable:
        closest = max(provable, key=lambda comparison: (comparison.more_repeats or 0, comparison.more_seeds or 0))
        yield _larger_test(analysis.study, closest)


def _larger_test(study: Study, comparison: Comparison) -> str:
    """Says how many seeds or repeats would settle a comparison."""
    key = "--seeds" if study.recheck else "test.seeds"
    if comparison.more_repeats:
        key = "search.repeats"
        now = study.search.repeats
        more = comparison.more_repeats
    elif comparison.more_seeds:
        now = study.test.seeds
        more = comparison.more_seeds
    else:
        return f"To settle it, raise {key} and run it again."
    rival = called(comparison.b)
    needed = f"{key} to about {rounded(now + more):,}"
    if study.limits.time:
        needed += ", with more limits.time,"
    if more <= AFFORDABLE * now:
        return f"To settle it against {rival}, raise {needed} and run it again."
    return f"To settle it against {rival}, you would have to raise {needed.rstrip(',')}, so either will do."


def _limit_of_proof(analysis: Analysis, comparisons: list[Comparison]) -> Iterator[str]:
    """Qualifies a proof from few seeds, since no interval allows for a failure that the test never met."""
    if (
        _seeds_of_setting(analysis, str(analysis.recommended)) < ENOUGH_SEEDS
        and comparisons
        and not _unproven(comparisons)
    ):
        yield str(unseen_failures(analysis))


def _ignored_seed(study: Study, who: str) -> str:
    same = f"{who} scored the same on every seed"
    if study.recheck:
        remedy = "Remove that, or use trial.number as the seed, and recheck with another --out."
        cause = "the objective"
    elif any(arm.definition.is_function for arm in study.arms.values()):
        remedy = "Use the seed that it is given, and start a study with another --out."
        cause = "the training function"
    else:
        return f"{same}, as when every run solves the task or none learns. More seeds would not change that."
    return f"{same}. Unless those scores are the task's limits, {cause} fixes its own, as with seed=0. {remedy}"


def _old_score(analysis: Analysis) -> Iterator[str]:
    """In a recheck, says how much of the old best trial's score was luck."""
    if not analysis.study.recheck:
        return
    baseline = analysis.arms[BASELINE]
    luck = baseline.overstatement
    if luck is None:
        return
    old = figure(baseline.search_reward)
    fresh = figure(baseline.mean_reward)
    verb = "overstated" if luck >= 0 else "understated"
    scored = f"The old best trial scored {old} in its study and {fresh} on fresh seeds"
    if difference := how_the_test_differs(analysis.study):
        yield f"{scored} {difference}."
    else:
        yield f"{scored}, so its old score {verb} it by {figure(abs(luck))}."


def _failures(analysis: Analysis) -> Iterator[str]:
    history = analysis.record
    if any(arm.test_failures for arm in analysis.arms.values()):
        lost = {name: arm.test_failures for name, arm in analysis.arms.items() if arm.test_failures}
        shown = {*sorted(lost, key=lambda name: -lost[name])[:MOST_NAMED], analysis.recommended}
        names = [name for name in analysis.arms if name in shown]
        counts = [f"{lost.get(name, 0)} of {len(history.reported_runs(name))} for {called(name)}" for name in names]
        if others := lost.keys() - shown:
            counts.append(f"some for {counted(len(others), 'other arm')}")
        yield f"Test runs that crashed or diverged: {joined(counts)}."


def _failures_before(analysis: Analysis) -> Iterator[str]:
    history = analysis.record
    searched = runs_of(trial for trials in history.searches.values() for trial in trials)
    lost = sum(run.is_lost for run in searched)
    if lost:
        yield f"Before the test, {lost:,} of {len(searched):,} runs crashed or diverged."


def _scope(analysis: Analysis) -> Iterator[str]:
    """Says whether the verdicts are about the arms, or only about the settings that were found."""
    study = analysis.study
    if len(study.tuned_arms()) > 1 and study.search.repeats == 1:
        yield (
            "Each arm was searched once, so this compares the settings that were found. "
            "To compare the arms themselves, raise search.repeats."
        )
    elif study.tuned_arms() and study.search.repeats > 1:
        yield from _over_all_searches(analysis, str(analysis.recommended))


def _over_all_searches(analysis: Analysis, arm: str) -> Iterator[str]:
    if analysis.scores[arm].by_search:
        relations = {"better": "is better than", "worse": "is worse than", "undecided": "cannot be told from"}
        comparison = analysis.comparison(arm, BASELINE)
        relation = f", which {relations[comparison.verdict]} the baseline" if comparison else ""
        yield f"Over all its searches, the arm's mean is {_mean(analysis.arms[arm])}{relation}."
    if len(analysis.study.arms.keys() - {BASELINE}) > 1:
        yield "The verdicts between arms include the variation between searches, so they are about the arms."


def unseen_failures(analysis: Analysis) -> str | None:
    """Says how common a failure could be, and still not show in the test."""
    if analysis.recommended is None:
        return None
    seeds = _seeds_of_setting(analysis, analysis.recommended)
    one_in = int(1 / stats.unseen_rate(seeds))
    how_often = f"about one run in {in_words(one_in)}" if one_in > 1 else "most runs"
    where = " on one task" if analysis.tasks else ""
    return f"A test on {counted(seeds, 'seed')} can miss a failure that strikes {how_often}{where}."


def _seeds_of_setting(analysis: Analysis, arm: str) -> int:
    """On how many seeds the setting that an arm hands over was tested."""
    own = analysis.scores[arm].of_winner(analysis.repeat_of(arm))
    return len(own.all_runs)


def next_steps(analysis: Analysis) -> list[str]:
    """Suggests the commands to run next."""
    folder = shlex.quote(str(analysis.folder))
    chosen = analysis.recommended
    if analysis.is_running:
        return []
    if not analysis.header.finished:
        return [f"Run the same command again to go on, or test the best setting so far with: tuner finish {folder}"]
    if chosen is None or analysis.study.arms[chosen].definition.is_function:
        return []
    task = next(iter(analysis.tasks), None)
    flag = f" --task {shlex.quote(task)}" if task else ""
    argument = f"task={task!r}" if task else ""
    return [
        f"For a training script with these settings, run: tuner export {folder} --format script{flag}",
        f"For the agent, call: tuner.load_results({str(analysis.folder)!r}).load_agent({argument})",
    ]


def noise_advice(analysis: Analysis) -> str | None:
    """Says whether more episodes or more seeds would sharpen the best arm's score."""
    best = next((name for name in analysis.ranking if name != BASELINE), None)
    if best is None or analysis.tasks or any(better_sampled(analysis.history)):
        return None
    parts = analysis.arms[best].variance
    if parts.seed == parts.episode == 0:
        return "The scores do not vary, so neither more seeds nor more episodes would help."
    share = episodes_share(parts, analysis.study.evaluation.episodes)
    if share is None:
        return None
    if share > 0.25:
        advice = "more episodes would help, as would more seeds"
    else:
        advice = "more seeds would help, and more episodes would not"
    return f"For {best}, the luck of the episodes is {share:.0%} of the noise in a run's score, so {advice}."
