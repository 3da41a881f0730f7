"""Prints a line for each seed that fails under a bug's faults. Whether the bug is there depends on the tree."""

import sys

from benchmarks.planted_bugs.bugs import BUGS
from tests.simulation.faults import RATES
from tests.simulation.run import ViolationError
from tests.simulation.seed import simulate


def main(name: str, first: str, end: str) -> None:
    exposure = BUGS[name].exposure
    assert exposure
    RATES.update(exposure.faults)
    for seed in range(int(first), int(end)):
        try:
            simulate(seed, exposure.faults, **exposure.setting)
        except ViolationError as error:
            print(seed, str(error).partition("\n")[0], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
