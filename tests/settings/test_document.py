"""The limits within which the C loader reads untrusted YAML."""

import pytest

from autoscaler.policy.checks.files import MOST_CHARACTERS, documents
from autoscaler.policy.settings.document import DEEPEST_NESTING, LONGEST_DOCUMENT, read_document
from autoscaler.policy.yaml_tree import Place, UnreadableError

NESTINGS = ["[", "{", "{a: ", "- ", "? ", "[{a: ", "- !x ", "[\n", "&a [\n"]


def alias_bomb(levels, width):
    rows = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]" for n in range(levels))
    return "\n".join(["a0: &a0 x", *rows])


@pytest.mark.parametrize("opening", NESTINGS)
@pytest.mark.parametrize(("read", "size"), [(read_document, LONGEST_DOCUMENT), (documents, MOST_CHARACTERS)])
def test_nesting_as_deep_as_the_size_allows_is_refused(read, size, opening):
    with pytest.raises(UnreadableError, match=r"levels|not valid YAML"):
        read(opening * (size // len(opening)))


def test_a_policy_may_have_exactly_the_stated_depth():
    text = "[" * DEEPEST_NESTING + "a" + "]" * DEEPEST_NESTING
    assert str(read_document(text).plain()).replace("'", "") == text
    with pytest.raises(UnreadableError, match="keep to 8 levels"):
        read_document(f"[{text}]")


@pytest.mark.parametrize("text", [alias_bomb(100, 9), "&a [*a]", "&a {*a : b}", "a: *b", "a: &a b\n<<: *a"])
def test_a_policy_may_have_no_alias(text):
    with pytest.raises(UnreadableError, match="uses a YAML alias"):
        read_document(text)


@pytest.mark.parametrize("text", ["<<: guards", "a: {<<: {b: c}}"])
def test_a_merge_key_cannot_hide_part_of_a_policy(text):
    with pytest.raises(UnreadableError, match="merge key"):
        read_document(text)


def test_a_manifests_aliases_are_counted_and_not_expanded():
    assert len(documents(alias_bomb(100, 10))[0].fields()) == 101
    with pytest.raises(UnreadableError, match="1000 aliases"):
        documents(alias_bomb(91, 11))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("{é:[b], c:{d:}, e:, f: 06:00}", {"é": ["b"], "c": {"d": None}, "e": None, "f": "06:00"}),
        ("\ufeff{a:[b]}", {"a": ["b"]}),
        ("list: jobs:{tag}\nb: {c:['x:[y]']}", {"list": "jobs:{tag}", "b": {"c": ["x:[y]"]}}),
    ],
)
def test_a_colon_before_a_bracket_needs_no_space(text, plain):
    assert read_document(text).plain() == plain


def test_such_colons_cannot_make_a_policy_be_read_thousands_of_times():
    with pytest.raises(UnreadableError, match="unexpected ':'"):
        read_document(f"[{'{a:},' * 3000}]")


def test_text_that_is_no_unicode_is_refused():
    with pytest.raises(UnreadableError, match="control character"):
        read_document("a: \ud800")


def test_a_place_within_a_json_value_keeps_its_line():
    tree = Place.of({"a": read_document("\n\nb: c"), "d": [1, None]}, 7)
    assert (tree("a", "b").line, tree("d").line, tree.plain()) == (3, 7, {"a": {"b": "c"}, "d": ["1", None]})
