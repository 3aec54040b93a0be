"""What a study found, in a few sentences: what to use, how sure that is, and what to do next."""

import shlex
from collections.abc import Iterator
from typing import Any

from tuner.analysis import Analysis, stats
from tuner.analysis.arms import episodes_share
from tuner.analysis.comparisons import Comparison
from tuner.pages.cautions import better_sampled, failing_pays, mismatches
from tuner.records.runs import runs_of
from tuner.study_file.model import BASELINE, MAIN, Study
from tuner.tools.text import counted, figure, in_words, joined, rounded, span

MOST_NAMED = 4  # rivals in one sentence
ENOUGH_SEEDS = 30  # to meet a failure that strikes one run in ten
AFFORDABLE = 30  # times the present test, beyond which a larger one is not advised


def conclusion(analysis: Analysis) -> str:
    return " ".join(sentence for part in conclusion_parts(analysis).values() for sentence in part)


def conclusion_parts(analysis: Analysis) -> dict[str, list[str]]:
    chosen = analysis.recommended
    if not analysis.header.finished:
        return {"choice": ["The study has not finished, so there is no verdict yet."]}
    if analysis.pays_to_fail:
        return {"choice": ["Nothing can be recommended."], "doubts": [failing_pays(analysis.study)]}
    if chosen is None:
        return {"choice": ["No arm has a test score."], "doubts": [*_failures(analysis)]}
    compared = [each for each in analysis.settings_against_rivals(chosen) if _is_rival(analysis, each)]
    return {
        "choice": [_choice(analysis, chosen), *_certainty(compared, analysis.scores[chosen].by_search)],
        "evidence": [*_scores(analysis, chosen), *_margins(analysis, compared), *_old_score(analysis)],
        "doubts": [
            *_to_settle(analysis, compared),
            *_limit_of_proof(analysis, compared),
            *_failures(analysis),
            *(f"Warning: {each}" for each in (*mismatches(analysis.history), *better_sampled(analysis.history))),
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


def _is_rival(analysis: Analysis, compared: Comparison) -> bool:
    """An arm whose search found nothing is none, and nor is the old best trial if it has won its recheck."""
    if analysis.study.recheck and analysis.arms[MAIN]["winners"][0]["trial"] == 0:
        return False
    return bool(analysis.scores[compared.b].all_runs)


def _choice(analysis: Analysis, chosen: str) -> str:
    study = analysis.study
    if study.recheck:
        old = study.recheck.entrants[0].number
        setting = analysis.arms[MAIN]["winners"][0]["trial"]
        if chosen == MAIN:
            return f"Use main, which is trial {study.recheck.entrants[setting].number} of the old study."
        why = ": it won the race too" if setting == 0 else ""
        return f"Keep the baseline, which is the old best trial ({old}){why}."
    if chosen == BASELINE or len(study.arms.keys() - {BASELINE}) > 1:
        return f"Use {called(chosen)}."
    if chosen not in study.tuned_arms():
        return f"Use {chosen}, the setting that was tested."
    return f"Use {chosen}." if study.search.repeats > 1 else f"Use {chosen}, the setting that won the search."


def _certainty(compared: list[Comparison], has_other_winners: bool) -> Iterator[str]:
    """A recommendation is as sure as its weakest lead."""
    unproven = [each for each in compared if each.verdict != "better"]
    close = [each for each in unproven if each.certainty == "toss-up" or each.lead <= 0]
    if not compared:
        return
    if not unproven:
        yield f"Its lead over {_rivals(compared)} is proven." if has_other_winners else "It is proven to be the best."
    elif all(each.obstacle == "ignored seed" for each in unproven):
        against = f" against {_rivals(unproven)}" if len(unproven) < len(compared) else ""
        yield f"That is not proven, and there is no verdict{against}."
    elif close:
        yield f"That is not proven: it is a toss-up with {_rivals(close)}."
    else:
        yield "It is likely the best, but that is not proven."


def _rivals(compared: list[Comparison]) -> str:
    names = [called(each.b) for each in compared]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} others"]
    return joined(names)


def _scores(analysis: Analysis, name: str) -> Iterator[str]:
    """With repeats, the setting that is handed over has a score of its own, beside the arm's."""
    study, arm, scores = analysis.study, analysis.arms[name], analysis.scores[name]
    lower = ", where lower is better," if study.scoring.direction == "minimize" else ""
    mean_test = f"mean test {study.score_name}{lower}"
    own = scores.of_repeat(arm["repeat"]) if scores.by_search else scores
    seeds = counted(len(own.values), "fresh seed")
    if len(own.values) < len(own.all_runs):
        seeds = f"the {len(own.values):,} of {len(own.all_runs):,} fresh seeds on which it finished"
    if not scores.by_search:
        yield f"Its {mean_test} is {_mean(arm)} on {seeds}."
        return
    yield (
        f"Its setting is the winner of repeat {arm['repeat']}, whose own {mean_test} is "
        f"{_mean(arm['winners'][arm['repeat']])} on {seeds}. That winner tested best of {len(scores.runs)}, "
        "which flatters its mean, and its interval allows for that."
    )


def _mean(result: dict[str, Any]) -> str:
    mean = figure(result["mean_reward"], among=result["interval"])
    return f"{mean} (95% interval {span(result['interval'])})" if result["interval"] else mean


def _margins(analysis: Analysis, compared: list[Comparison]) -> Iterator[str]:
    """In full against the best other arm and the baseline, and in a word against the rest."""
    arms = [each for each in compared if each.b != BASELINE]
    for each in compared:
        if each.b == BASELINE:
            yield _margin(analysis, each, "the baseline")
        elif each is arms[0]:
            yield _margin(analysis, each, f"the best other arm, {each.b}," if len(compared) > 1 else each.b)
    if beaten := [each for each in arms[1:] if each.verdict == "better"]:
        yield f"It is also better than {_rivals(beaten)}."
    if others := [each for each in arms[1:] if each.verdict != "better"]:
        yield f"It is not proven better than {_rivals(others)}."


def _margin(analysis: Analysis, compared: Comparison, other: str) -> str:
    merit, rival = analysis.study.scoring.merit, called(compared.b)
    is_proven = compared.verdict == "better"
    if not analysis.scores[compared.b].is_measured:
        relation = "better than" if is_proven else "ahead of"
        return f"It is {relation} {rival}, which has no mean, because none of its test runs came to a score."
    if compared.difference is None:
        return f"It and {rival} have no score on the same seed."
    if compared.lead == 0:
        rule = ", and a tie goes to the baseline" if compared.a == BASELINE else ""
        return f"It scores the same as {other.rstrip(',')}{rule}."
    lead = merit(compared.difference)
    ends = sorted(merit(end) * (-1 if lead < 0 else 1) for end in compared.interval or ())
    by = f"by {figure(abs(lead), among=ends)}" + (f" (interval {span(ends)})" if ends else "")
    if is_proven and ends and ends[0] > 0:
        return f"It is better than {other} {by}, which is more than luck explains."
    if is_proven:
        return f"It is better than {other.rstrip(',')}, which loses more runs than luck explains."
    if lead < 0 and compared.lead < 0:
        return f"Over all their searches, the arm is behind {other} {by}, but its best winner tested better."
    if lead < 0:
        return f"Where both finish, it is behind {other} {by}, but {rival} loses more runs."
    reasons = {
        "lost runs": "but it fails significantly more often, and so is not called better",
        "too few": "but the test is too small to prove any lead",
        "ignored seed": "but nothing shows how much of that is luck",
    }
    return f"It is ahead of {other} {by}, {reasons.get(str(compared.obstacle), 'which may be luck')}."


def _to_settle(analysis: Analysis, compared: list[Comparison]) -> Iterator[str]:
    """What it would take to prove the recommendation."""
    study = analysis.study
    obstacles = {each.obstacle for each in compared if each.lead}
    if constant := [each for each in compared if each.obstacle == "ignored seed"]:
        yield _ignored_seed(study, "Each setting" if len(constant) == len(compared) else f"It and {_rivals(constant)}")
    if "lost runs" in obstacles:
        yield "Only you can say what a lost run costs. To settle it, start a study with evaluation.failure_reward."
    open_ = [each for each in compared if each.lead and each.obstacle in ("luck", "too few")]
    if not open_:
        return
    closest = max(open_, key=lambda each: (each.more_repeats or 0, each.more_seeds or 0))
    if closest.more_repeats:
        key, now, more = "search.repeats", study.search.repeats, closest.more_repeats
    elif closest.more_seeds:
        key, now, more = "--seeds" if study.recheck else "test.seeds", study.test.seeds, closest.more_seeds
    else:
        yield f"To settle it, raise {'--seeds' if study.recheck else 'test.seeds'} and run it again."
        return
    needed = f"{key} to about {rounded(now + more):,}"
    if more <= AFFORDABLE * now:
        yield f"To settle it against {called(closest.b)}, raise {needed} and run it again."
    else:
        yield f"To settle it against {called(closest.b)}, you would have to raise {needed}, so either will do."


def _limit_of_proof(analysis: Analysis, compared: list[Comparison]) -> Iterator[str]:
    """No interval allows for a failure that the test never met, which matters most for a proof from few seeds."""
    seeds = len(analysis.scores[str(analysis.recommended)].all_runs)
    if seeds < ENOUGH_SEEDS and compared and all(each.verdict == "better" for each in compared):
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
    baseline = analysis.arms.get(BASELINE, {})
    if analysis.study.recheck and (luck := baseline["overstatement"]) is not None:
        old, fresh = figure(baseline["search_reward"]), figure(baseline["mean_reward"])
        effect = f"{'overstated' if luck >= 0 else 'understated'} it by {figure(abs(luck))}"
        yield f"The old best trial scored {old} in its study and {fresh} on fresh seeds, so its old score {effect}."


def _failures(analysis: Analysis) -> Iterator[str]:
    history = analysis.history
    if any(arm["test_failures"] for arm in analysis.arms.values()):
        counts = [
            f"{arm['test_failures']} of {len(analysis.scores[name].all_runs)} for {called(name)}"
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
    elif study.tuned_arms() and study.search.repeats > 1:
        yield from _over_all_searches(analysis, str(analysis.recommended))


def _over_all_searches(analysis: Analysis, arm: str) -> Iterator[str]:
    if analysis.scores[arm].by_search:
        relations = {"better": "is better than", "worse": "is worse than", "undecided": "cannot be told from"}
        compared = analysis.comparison(arm, BASELINE)
        relation = f", which {relations[compared.verdict]} the baseline" if compared else ""
        yield f"Over all its searches, the arm's mean is {_mean(analysis.arms[arm])}{relation}."
    if len(analysis.study.arms.keys() - {BASELINE}) > 1:
        yield "The verdicts between arms include the variation between searches, so they are about the arms."


def unseen_failures(analysis: Analysis) -> str | None:
    if analysis.recommended is None:
        return None
    seeds = len(analysis.scores[analysis.recommended].all_runs)
    one_in = int(1 / stats.unseen_rate(seeds))
    how_often = f"about one run in {in_words(one_in)}" if one_in > 1 else "most runs"
    return f"A test on {counted(seeds, 'seed')} can miss a failure that strikes {how_often}."


def next_steps(analysis: Analysis) -> list[str]:
    folder, chosen, study = shlex.quote(str(analysis.folder)), analysis.recommended, analysis.study
    if not analysis.header.finished:
        return [f"Run the same command again to go on, or test the best setting so far with: tuner finish {folder}"]
    if chosen is None or study.arms[chosen].definition.is_function:
        return []
    return [
        f"For a training script with these settings, run: tuner export {folder} --format script",
        f"For a trained agent, call: tuner.load_results({str(analysis.folder)!r}).load_agent()",
    ]


def noise_advice(analysis: Analysis) -> str | None:
    """Whether more episodes or more seeds would sharpen the best arm's score."""
    best = next((name for name in analysis.ranking if name != BASELINE), None)
    if best is None or any(better_sampled(analysis.history)):
        return None
    parts = analysis.arms[best]["variance"]
    if parts["seed"] == parts["episode"] == 0:
        return "The scores do not vary, so neither more seeds nor more episodes would help."
    if (share := episodes_share(parts, analysis.study.evaluation.episodes)) is None:
        return None
    if share > 0.25:
        advice = "more episodes would help, as would more seeds"
    else:
        advice = "more seeds would help, and more episodes would not"
    return f"For {best}, the luck of the episodes is {share:.0%} of the noise in a run's score, so {advice}."
