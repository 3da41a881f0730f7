"""A bug as an exact replacement in the shipped source, and a copy of the tree that has it."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Exposure:
    """The arguments of `tests.simulation.seed.simulate` under which a bug shows, and what the failure then says."""

    # Each with its chance, which is higher than usual so that a few seeds are enough.
    faults: Mapping[str, float]
    setting: Mapping[str, object]
    problem: str = "was removed while it"


@dataclass(frozen=True)
class Bug:
    name: str
    path: str
    old: str
    new: str
    # The file whose tests run first, under tests/.
    likely: str
    exposure: Exposure | None = None

    def planted_source(self) -> str:
        source = (ROOT / self.path).read_text()
        if (count := source.count(self.old)) != 1:
            raise ValueError(f"{self.name}: {self.path} has {self.old!r} {count} times, and should have it once")
        return source.replace(self.old, self.new)


@contextmanager
def tree_with(bug: Bug) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="podtide-bug-") as folder:
        shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        Path(folder, bug.path).write_text(bug.planted_source())
        yield Path(folder)
