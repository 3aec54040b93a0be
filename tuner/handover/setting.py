"""Choosing one stored setting, for retraining or export."""

from dataclasses import dataclass
from pathlib import Path

from tuner.errors import InputError, suggest
from tuner.jobs import Facts, Job, make_job
from tuner.records import Params
from tuner.results.results import Results
from tuner.results.summary import all_arms, best_arm
from tuner.spec.loading import BUNDLED
from tuner.spec.model import Study


@dataclass(frozen=True)
class Setting:
    study: Study  # with module paths that hold from here
    facts: Facts
    arm: str
    repeat: int
    trial: int | None
    params: Params

    def job(self, phase: str, replicate: int) -> Job:
        return make_job(self.study, self.facts, self.arm, self.params, phase, replicate, self.repeat)

    def __str__(self) -> str:
        return self.arm if self.trial is None else f"trial {self.trial} of {self.arm}"


def choose(results: Results, arm: str | None, trial: int | None, repeat: int | None) -> Setting:
    """By default the winner of the arm with the best test mean."""
    summary, header = results.summary(), results._stored.header
    arms = all_arms(summary)
    arm = arm or best_arm(summary) or next(iter(arms))
    if arm not in arms:
        raise InputError(f"the study has no arm '{arm}'. {suggest(arm, arms)}")
    if repeat is not None and not 0 <= repeat < header.study.search.repeats:
        raise InputError(f"there is no repeat {repeat}; choose from 0 to {header.study.search.repeats - 1}")
    if trial is None:
        winners = {
            index: each
            for index, each in enumerate(arms[arm]["winners"])
            if each["params"] is not None and repeat in (None, index)
        }
        if not winners:
            raise InputError(f"{arm} has no winner{'' if summary['finished'] else ' yet'}; name a trial with --trial")
        repeat = max(winners, key=lambda index: winners[index]["search_reward"] or 0)
        source, params = winners[repeat]["trial"], winners[repeat]["params"]
    else:
        trials = results._stored.searches.get((arm, repeat or 0), [])
        if not 0 <= trial < len(trials):
            valid = f"choose from 0 to {len(trials) - 1}" if trials else "it has no search"
            raise InputError(f"{arm} has no trial {trial}; {valid}")
        source, params = trials[trial].source, trials[trial].params
    paths = [str((results.folder.resolve() / path).resolve()) for path in header.study.module_paths]
    study = header.study.with_paths([*paths, str(Path.cwd()), str(BUNDLED)], None)
    return Setting(study, header.facts, arm, repeat or 0, source, params)
