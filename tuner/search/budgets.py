"""How many runs each search gets, when a number sets its end: search.runs, or the order to finish."""

from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.plans import Budget
from tuner.records.runs import SearchKey, Trial
from tuner.search.looks import tested_winner
from tuner.search.method import Method
from tuner.search.race import race_runs


def plan_budgets(history: History, method: Method) -> None:
    """Give each search the budget that the study asks for, unless it has that already."""
    runs = history.study.search.runs
    for key in history.searches:
        earlier = history.budgets(key)
        if earlier and earlier[-1].asked == runs:
            continue
        if earlier and earlier[-1].runs > runs:
            history.add_budgets(_lowered(history, key, method))
        elif not earlier or spent(history.searches[key]) < runs:
            history.add_budgets([Budget.of(key, runs - _race_runs(history, runs, method), runs, runs)])
        elif not has_raced(history, key):  # the clock let it go further
            history.add_budgets([_closing(history, key, runs, method)])
    even_out(history, method)


def plan_finish(history: History, method: Method) -> None:
    """Close the proposals of the furthest search, and bring the others level. A race that has begun goes on."""
    for key, trials in history.searches.items():
        if has_raced(history, key):
            continue
        history.withdraw_trials(unstarted(trials))
        whole = min(round(spent(trials) / (1 - method.race_share)), history.study.search.runs)
        history.add_budgets([_closing(history, key, whole, method)])
    even_out(history, method)


def even_out(history: History, method: Method) -> bool:
    """Raise every search's budget to the largest, since arms with unequal searches cannot be compared.

    Says whether any was raised.
    """
    level = most_runs(history)
    behind = [key for key in history.searches if planned_runs(history, key) < level]
    proposals = level - _race_runs(history, level, method)
    history.add_budgets(Budget.of(key, proposals, level, history.study.search.runs) for key in behind)
    return bool(behind)


def most_runs(history: History) -> int:
    """The runs of the largest search whose end is settled."""
    return max((planned_runs(history, key) for key in history.searches if _is_settled(history, key)), default=0)


def planned_runs(history: History, key: SearchKey) -> int:
    """How many runs will have chosen the search's winner."""
    budgets = history.budgets(key)
    made = spent(history.searches[key])
    if not budgets:
        return made
    if _is_restored(budgets[-1]):  # its growth was undone, so the runs of that chose nothing
        return max(budget.runs for budget in budgets if budget.runs <= made and not _is_restored(budget))
    return max(budgets[-1].runs, made)


def _is_restored(budget: Budget) -> bool:
    return bool(budget.asked and budget.field)


def _is_settled(history: History, key: SearchKey) -> bool:
    """The clock keeps changing the budget of a search that is still proposing."""
    budgets = history.budgets(key)
    return bool(budgets) and bool(budgets[-1].asked or has_raced(history, key))


def spent(trials: list[Trial]) -> int:
    return sum(len(trial.replicates) for trial in trials)


def has_raced(history: History, key: SearchKey) -> bool:
    """Whether the race under a search's last budget has begun, or has its field."""
    budgets = history.budgets(key)
    trials = history.searches[key]
    if budgets and budgets[-1].field is not None:
        return True
    return bool(trials) and (trials[-1].phase, trials[-1].budget) == (Phase.RACE, len(budgets) - 1)


def unstarted(trials: list[Trial]) -> list[Trial]:
    """The last trials, as far as they have no run and would be made again. A round of the race is made whole."""
    last = next((trial for trial in reversed(trials) if trial.runs), None)
    if last is None:
        return list(trials)
    later = trials[last.number + 1 :]
    return [trial for trial in later if not last.race_round or trial.race_round != last.race_round]


def _lowered(history: History, key: SearchKey, method: Method) -> list[Budget]:
    """The budget, if any, with which a search goes on after search.runs has been lowered."""
    runs = history.study.search.runs
    trials = history.searches[key]
    budgets = history.budgets(key)
    ended_without_race = budgets[-1].proposals == budgets[-1].runs and all(trial.done for trial in trials)
    if spent(trials) >= budgets[-1].runs and (has_raced(history, key) or ended_without_race):
        return []  # it is over, and its runs stay
    history.withdraw_trials(unstarted(trials))
    undoes_growth = any(runs <= budget.runs <= spent(trials) for budget in budgets[:-1])
    if undoes_growth and (restored := _restored(history, key)):
        return [restored]
    if spent(trials) + 2 > runs:  # there is no room for a race below the new number
        return [_closing(history, key, runs, method)]
    return [Budget.of(key, max(runs - _race_runs(history, runs, method), spent(trials)), runs, runs)]


def _closing(history: History, key: SearchKey, runs: int, method: Method) -> Budget:
    """No more proposals, unless there has been none, and then the race of a search of that many runs."""
    keys = history.study.search
    proposals = max(spent(history.searches[key]), 0 if history.study.recheck else keys.runs_per_trial)
    return Budget.of(key, proposals, proposals + _race_runs(history, runs, method), keys.runs)


def _restored(history: History, key: SearchKey) -> Budget | None:
    """A budget that ends the search with the winner that the last look tested."""
    winner = tested_winner(history, key)
    runs = spent(history.searches[key])
    if winner is None or winner.setting is None:
        return None
    return Budget.of(key, runs, runs, history.study.search.runs, field=(winner.setting,))


def _race_runs(history: History, runs: int, method: Method) -> int:
    keys = history.study.search
    return keys.runs if history.study.recheck else race_runs(keys, runs, method)
