"""Finds the files in a folder that could hold settings, and reads them."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from autoscaler.policy.checks.files import MOST_CHARACTERS, Finding
from autoscaler.policy.checks.relevance import STDIN, may_be_ours
from autoscaler.policy.yaml_tree import UnreadableError

SUFFIXES = (".yaml", ".yml", ".json", ".tpl", ".tmpl", ".gotmpl", ".j2", ".template", ".tf", ".properties")
# These folders hold other people's code. Hidden folders are read, since some tools keep manifests in one.
SKIPPED_FOLDERS = (".git", ".venv", ".terraform", "node_modules", "vendor")


def read_all(paths: list[Path]) -> tuple[dict[str, str], set[str], list[Finding]]:
    """Each file's text, the files that were found in folders, and a fault for each that cannot be read."""
    named = {STDIN if str(path) == "-" else str(path): path for path in paths if not path.is_dir()}
    in_folders = {
        str(each): each for path in paths if path.is_dir() for each in files_in(path) if str(each) not in named
    }
    texts, faults = {}, []
    for name, path in (in_folders | named).items():
        try:
            texts[name] = read_text(sys.stdin.fileno() if name == STDIN else path, named=name in named)
        except UnreadableError as error:
            faults.append(Finding(name, 1, f"the file {error}"))
    return texts, set(in_folders), faults


def files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in SKIPPED_FOLDERS)
        paths = (
            Path(parent, name) for name in sorted(names) if name.lower().endswith(SUFFIXES) or name == "Kustomization"
        )
        yield from filter(Path.is_file, paths)


def read_text(path: Path | int, *, named: bool) -> str:
    """Raises UnreadableError. One character more than is allowed shows that a file is too long."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(MOST_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        # Without its zero bytes, UTF-16 shows its words too.
        if named or may_be_ours(str(path), error.object.replace(b"\0", b"").decode("ascii", "ignore")):
            raise UnreadableError("is not UTF-8 text; save it as UTF-8") from None
        return ""
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from None
