"""What a study found, in a few sentences."""

from tuner.analysis import Analysis
from tuner.study_file.model import BASELINE
from tuner.text import counted, figure, joined, span

_RELATIONS = {"better": "is better than", "worse": "is worse than", "undecided": "cannot be told from"}
_FLIPPED = {"better": "worse", "worse": "better", "undecided": "undecided"}


def conclusion(analysis: Analysis) -> str:
    study, best = analysis.study, analysis.best_arm
    if not analysis.header.finished:
        return "The study has not finished, so there is no verdict yet."
    if best is None:
        return "No arm has a test score."
    sentences = [_score(analysis, best)]
    if relations := _relations(analysis, best):
        sentences.append(f"It {'; it '.join(relations)}.")
    if analysis.comparisons and study.tuned_arms():
        if study.search.repeats > 1:
            sentences.append("The verdicts include the variation between searches, so they are about the arms.")
        else:
            sentences.append("The verdicts are about these winners; another search may find others.")
    return " ".join(sentences)


def _score(analysis: Analysis, best: str) -> str:
    study, arm = analysis.study, analysis.arms[best]
    score = f"mean test {study.evaluation.metric}"
    if len(study.arms.keys() - {BASELINE}) > 1:
        claim = f"{best} has the {study.scoring.best_word} {score}:"
    else:
        claim = f"The {'winner' if best in study.tuned_arms() else 'setting'} has a {score} of"
    interval = f" (95% interval {span(arm['interval'])})" if arm["interval"] else ""
    seeds = counted(arm["test_seeds"], "fresh seed")
    if study.search.repeats > 1:
        seeds += f" for each of {study.search.repeats} repeats"
    return f"{claim} {figure(arm['mean_reward'])}{interval} on {seeds}."


def _relations(analysis: Analysis, arm: str) -> list[str]:
    others: dict[str, list[str]] = {verdict: [] for verdict in _RELATIONS}
    for each in analysis.comparisons:
        if arm not in (each["a"], each["b"]) or each["difference"] is None:
            continue
        other, verdict = (each["b"], each["verdict"]) if each["a"] == arm else (each["a"], _FLIPPED[each["verdict"]])
        others[verdict].append("the baseline" if other == BASELINE else other)
    return [f"{_RELATIONS[verdict]} {joined(names)}" for verdict, names in others.items() if names]


def noise_advice(analysis: Analysis) -> str | None:
    """Whether more episodes or more seeds would sharpen the best arm's score."""
    parts = analysis.arms[analysis.best_arm]["variance"] if analysis.best_arm else {}
    if parts.get("seed") is None or parts["episode"] is None:
        return None
    from_episodes = parts["episode"] / analysis.study.evaluation.episodes
    if parts["seed"] + from_episodes == 0:
        return "The scores do not vary, so neither more seeds nor more episodes would help."
    share = from_episodes / (parts["seed"] + from_episodes)
    if share > 0.25:
        advice = "more episodes would help, as would more seeds"
    else:
        advice = "more seeds would help, and more episodes would not"
    return f"The luck of the episodes is {share:.0%} of the noise in a run's score, so {advice}."
