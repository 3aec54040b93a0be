"""The phases that a run can belong to, and all that differs between them. A new phase is one more row here."""

from enum import StrEnum
from typing import NamedTuple


class Phase(StrEnum):
    """The values are those that users see, and that are stored."""

    SEARCH = "search"
    RACE = "confirm"
    EARLY = "early"  # test runs that idle workers make during the search, and that the first test takes over
    TEST = "test"
    CHOICE = "choice"  # saved models race, to become the study's agent
    AGENT = "agent"  # the winner of that is scored
    ABLATION = "ablation"  # the winner, with tuned values set back to the baseline's
    RETRAIN = "retrain"

    @property
    def rules(self) -> "Rules":
        return _RULES[self]


class Rules(NamedTuple):
    seeds: str | int  # the name of its own seed regions. A later phase has a free number from 0 to 6 instead
    tunes: bool  # whether its trials belong to a search. The other phases come after all searches
    on_test_env: bool  # whether it is scored on the real test environment, and not on that of evaluation
    keeps_models: bool
    is_shown: bool = True  # whether its trials are in the dashboard


_RULES = {
    Phase.SEARCH: Rules("search", tunes=True, on_test_env=False, keeps_models=False),
    Phase.RACE: Rules("confirm", tunes=True, on_test_env=False, keeps_models=False),
    Phase.EARLY: Rules("test", tunes=False, on_test_env=True, keeps_models=True, is_shown=False),
    Phase.TEST: Rules("test", tunes=False, on_test_env=True, keeps_models=True),
    Phase.CHOICE: Rules(0, tunes=False, on_test_env=False, keeps_models=False, is_shown=False),
    Phase.AGENT: Rules(1, tunes=False, on_test_env=True, keeps_models=False, is_shown=False),
    Phase.ABLATION: Rules(2, tunes=False, on_test_env=True, keeps_models=False, is_shown=False),
    Phase.RETRAIN: Rules("retrain", tunes=False, on_test_env=True, keeps_models=True),
}
# The phases that follow the test.
LATER_PHASES = tuple(phase for phase, rules in _RULES.items() if isinstance(rules.seeds, int))
