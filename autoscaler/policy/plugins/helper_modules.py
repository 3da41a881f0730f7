"""Lets a plugin file import the files beside it. Files come as text, so that every worker runs the same version."""

import importlib.util
import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def imported_by(module: str, codes: Mapping[str, bytes]) -> set[str]:
    """The other modules of `codes` that `module` may import, directly or not."""
    found, left = {module}, [module]
    while left:
        new = (_words_in_imports(codes[left.pop()]) & codes.keys()) - found
        found |= new
        left += new
    return found - {module}


def offer(codes: Mapping[str, bytes]) -> None:
    """Installed modules come first, so that a file called `redis.py` can still import the library."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)
    if any(_FINDER.codes.get(name, code) != code for name, code in codes.items()):
        for name in _FINDER.codes:
            if getattr(sys.modules.get(name), "__loader__", None) is _FINDER:
                del sys.modules[name]
    _FINDER.codes |= codes


def is_installed(module: str) -> bool:
    """Whether `import` finds something other than a helper by this name."""
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.loader is not _FINDER


@lru_cache(maxsize=256)
def _words_in_imports(code: bytes) -> frozenset[str]:
    # The controller does this, and parsing a large file would stall it. A word too many only costs a reload.
    lines = (line for line in code.decode(errors="replace").splitlines() if "import" in line)
    return frozenset(re.findall(r"\w+", " ".join(lines)))


class _Finder(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.codes: dict[str, bytes] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.codes else None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.codes[module.__name__], f"{module.__name__}.py", "exec"), vars(module))


_FINDER = _Finder()
