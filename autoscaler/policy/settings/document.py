"""Reads a policy, or an entry of one of the operator's ConfigMaps, within limits that keep the reading quick."""

from autoscaler.policy.settings.faults import quote
from autoscaler.policy.yaml_tree import InvalidYamlError, Place, UnreadableError, read_yaml

LONGEST_DOCUMENT = 16 * 1024
DEEPEST_NESTING = 8
_ALIAS = "uses a YAML alias; write the value out, or quote text that starts with '*'"
# By libyaml's words for the fault.
_PLAINER = {
    "found undefined alias": _ALIAS,
    "found invalid Unicode character escape code": (
        "has a backslash escape that names no character; correct it, or put the text in single quotes"
    ),
}


def read_document(text: str) -> Place:
    """Raises UnreadableError."""
    if len(text) > LONGEST_DOCUMENT:
        raise UnreadableError(f"is {len(text)} characters long; shorten it to {LONGEST_DOCUMENT}")
    document, *others = _documents(text) or [Place.of(None)]
    if others:
        raise UnreadableError("holds several YAML documents; keep one", others[0].line)
    if "*" in text and (line := next(document.alias_lines(), None)):
        raise UnreadableError(_ALIAS, line)
    for keys in document.map_keys():
        _check_keys(keys)
    return document


def _documents(text: str) -> list[Place]:
    characters_reread = 0
    while True:
        try:
            return read_yaml(text, deepest=DEEPEST_NESTING)
        except InvalidYamlError as error:
            characters_reread += error.index
            if error.problem != "found unexpected ':'" or characters_reread > LONGEST_DOCUMENT:
                raise UnreadableError(_PLAINER.get(error.problem, f"is not valid YAML: {error}"), error.line) from None
            # `{labels:{a: b}}` and `{scrape:}` are valid YAML, but libyaml wants a space after the colon.
            colon = text.index(":", error.index)
            text = f"{text[:colon]}: {text[colon + 1 :]}"


def _check_keys(keys: list[Place]) -> None:
    names = set()
    for key in keys:
        if not key.is_text:
            raise UnreadableError(f"has the key {quote(key.plain())}; a key is a name", key.line)
        if (name := key.text) in names:
            raise UnreadableError(f"has {quote(name)} twice; keep one", key.line)
        if name == "<<":
            raise UnreadableError("uses YAML's merge key '<<'; write the fields out", key.line)
        names.add(name)
