"""Which params pass from the top level to an arm. A subclass and its parent share them, so both are tuned alike."""

from collections.abc import Iterator

from tuner.algorithms import BUILT_IN, Algorithm, are_kin, find_algorithm
from tuner.errors import BadKey, InputError, Key
from tuner.study_file.model import BASELINE, Defaults, Override, Study, Written
from tuner.study_file.space import searched
from tuner.tools.text import joined
from tuner.tools.values import Params

_EARLIER_FAMILIES = ("ars", "ppo")  # the only definitions that a class built on in formats 1 and 2


class Kinship:
    """The algorithms that a study file names, and how they are related."""

    def __init__(self, file: Written, defaults: Defaults) -> None:
        self._is_by_name = defaults.inherits_by_name
        self.top = self._find(file.algorithm, ())
        self._named = {file.algorithm: self.top}  # by the names as they are written
        overrides: dict[Key, Override | None] = {("compare", name): given for name, given in file.compare.items()}
        overrides[BASELINE,] = file.baseline
        for key, given in overrides.items():
            if given and given.algorithm:
                self._named[given.algorithm] = self._find(given.algorithm, key)

    def algorithm_of(self, given: Override) -> Algorithm:
        return self._named[given.algorithm] if given.algorithm else self.top

    def inherits(self, algorithm: Algorithm) -> bool:
        """Whether an arm with this algorithm inherits from the top level."""
        if self._is_by_name:
            return algorithm.name == self.top.name
        return are_kin(algorithm, self.top)

    def meets_parent(self, algorithm: Algorithm) -> bool:
        """Whether the algorithm is a class, and the file also has the short name of the one that it builds on."""
        if self._is_by_name or algorithm.name in BUILT_IN or algorithm.family not in BUILT_IN:
            return False
        return any(named.name == algorithm.family for named in self._named.values())

    def passed_on(self, params: Params | None, algorithm: Algorithm) -> Params:
        """What an arm gets of the top level's params, or of a task's.

        It goes without those that only its kin take. One that nobody takes stays, so that a misspelling is refused.
        """
        if not params or not self.inherits(algorithm):
            return {}
        of_kin = {name for named in self._named.values() if self.inherits(named) for name in named.parameters}
        left_out = of_kin - algorithm.parameters.keys()
        return {name: value for name, value in params.items() if name not in left_out}

    def _find(self, name: str, key: Key) -> Algorithm:
        try:
            return find_algorithm(name, _EARLIER_FAMILIES if self._is_by_name else BUILT_IN)
        except InputError as error:
            raise BadKey((*key, "algorithm"), str(error)) from None


def unshared_params(file: Written, study: Study) -> Iterator[str]:
    """Yield a warning for each subclass that does not take all the stock params that its kin are given."""
    if study.defaults.inherits_by_name:
        return
    sections = [file.params, *(task.params for task in file.tasks.values())]
    written = {name for params in sections for name in params or {}}
    for name, arm in study.arms.items():
        if arm.algorithm in BUILT_IN or arm.family not in BUILT_IN:
            continue
        given = set()
        for kin in study.arms.values():
            if are_kin(kin.definition, arm.definition):
                given |= written & kin.params.keys()
                given |= {str(key[0]) for key, _ in searched(kin.params)}
        stock = given & BUILT_IN[arm.family].parameters.keys()
        if lacking := sorted(stock - find_algorithm(arm.algorithm).parameters.keys()):
            yield f"{name}: {arm.algorithm} does not take {joined(lacking)}, so it is not set up like the other arms."
