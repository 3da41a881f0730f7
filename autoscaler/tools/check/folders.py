"""Finds the files in a folder that could hold settings, and reads them."""

import os
from collections.abc import Iterator
from pathlib import Path

from autoscaler.policy.checks.files import MOST_CHARACTERS
from autoscaler.policy.checks.relevance import may_be_ours
from autoscaler.policy.yaml_tree import UnreadableError

SUFFIXES = (".yaml", ".yml", ".json", ".tpl", ".tmpl", ".gotmpl", ".j2", ".template", ".tf", ".properties")
# These folders hold other people's code. Hidden folders are read, since some tools keep manifests in one.
SKIPPED_FOLDERS = (".git", ".venv", ".terraform", "node_modules", "vendor")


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
