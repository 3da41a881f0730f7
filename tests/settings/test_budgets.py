"""Reading budgets, and a policy's claim on one."""

import pytest

from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.settings.budget_claims import BudgetClaim, find_claim
from autoscaler.policy.settings.budgets import Budget, read_budgets
from autoscaler.tools.check.manifests import review
from tests.cli.run import ROOT
from tests.fuzz.mutations import ROUNDS, texts
from tests.plugins.rig import policy_of

GPUS = "{limit: 8, resource: nvidia.com/gpu, namespaces: [ml-*], max-priority: {ml-chat: 10, 'ml-*': 0}}"
CLAIMS = (
    "budget: {name: gpus, priority: 10, weight: 2}",
    "size: {header: X-Size, budget: 5}\nBudget:\n  name: gpus\n  # First.\n  priority: 10\n  weight: 2\nmax-hold: 1h",
    '{"size": {"header": "X-Size", "budget": 5}, "budget": {"name": "gpus", "priority": 10, "weight": 2}}',
    "---\r\n  budget: {name: gpus,\r\n    priority: '10', weight: 2}\r\n",
)


def test_a_budget_as_people_write_it():
    written = "Limit: '8'\nResource: requests.nvidia.com/gpu\nnamespaces: ml-*\nmax_priority: {ml-chat: 10, ml-*: 0}"
    budgets, faults = read_budgets({"gpus.yaml": written}, {})
    assert (budgets, faults) == read_budgets({"gpus": GPUS}, {})
    assert budgets["gpus"] == Budget("gpus", 8, "nvidia.com/gpu", {"ml-chat": 10, "ml-*": 0}, namespaces=["ml-*"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("{namespaces: [a]}", "lacks 'limit'"),
        ("{limit: 8}", "namespaces"),
        ("{limit: -1, namespaces: [a]}", "such as '8' or '64Gi'"),
        ("{limit: 1.5, namespaces: [a]}", "set a whole number, or add 'resource'"),
        ("{limit: 8, resource: gpu, namespaces: [a]}", "such as 'nvidia.com/gpu'"),
        ("{limt: 8, namespaces: [a]}", "did you mean 'limit'"),
    ],
)
def test_a_bad_budget_keeps_its_last_good_form_and_harms_no_other(text, says):
    before, _ = read_budgets({"gpus": GPUS}, {})
    budgets, faults = read_budgets({"gpus": text, "other": GPUS}, before)
    assert any(says in str(fault) for fault in faults)
    assert (budgets["gpus"], budgets["other"].limit) == (before["gpus"], 8)


@pytest.mark.parametrize("policy", CLAIMS)
def test_a_claim_is_the_same_read_alone_or_with_its_policy(policy):
    assert find_claim(policy) == policy_of(policy, built_in_plugins()).budget == BudgetClaim("gpus", 10, 2)


def test_the_budget_of_size_is_no_claim():
    assert find_claim("size:\n  header: X-Size\n  budget: 5") is None


def test_check_names_a_budget_that_the_config_map_lacks():
    files = {path.name: path.read_text() for path in ROOT.glob("examples/llm/*.yaml")}
    files["service.yaml"] = files["service.yaml"].replace("name: gpus", "name: gpu")
    (fault,) = review(files, built_in_plugins()).warnings
    assert "budget 'gpu' is not in the ConfigMap podtide-budgets; did you mean 'gpus'?" in str(fault)


def test_no_text_makes_a_reader_raise():
    outcomes = set()
    for text in texts([GPUS, *CLAIMS], ROUNDS):
        claim, (budgets, faults) = find_claim(text), read_budgets({"gpus": text}, {})
        assert bool(budgets) != bool(faults)
        outcomes.add(claim and claim.has_fault)
    assert outcomes == {None, True, False}


@pytest.mark.parametrize(
    ("more", "priority", "weight", "warns_of"),
    [
        ("namespaces: [shop]", 5, 3, None),
        ("namespaces: [shop, bank]", 0, 1, "max-priority"),
        ("namespaces: ['sh*']", 0, 1, "max-priority"),
        ("namespaces: ['*'], max-priority: {bank: 9}", 0, 1, "max-priority"),
        ("namespaces: ['*'], max-priority: {'*': 0, 'sh*': 4}", 4, 1, "max-weight"),
        ("namespaces: ['*'], max-priority: 0, max-weight: {shop: 2.5}", 0, 2.5, None),
        ("namespaces: ['*'], shared: true", 5, 3, None),
    ],
)
def test_among_tenants_only_the_operator_lets_one_get_ahead(more, priority, weight, warns_of):
    budget, claim = read_budgets({"gpus": f"{{limit: 8, {more}}}"}, {})[0]["gpus"], BudgetClaim("gpus", 5, 3)
    assert budget.capped(claim, "shop") == BudgetClaim("gpus", priority, weight)
    assert budget.capped(lesser := BudgetClaim("gpus", -1, 0.5), "shop") == lesser
    assert warns_of in budget.ungranted(claim, "shop") if warns_of else budget.ungranted(claim, "shop") is None


def test_check_warns_of_a_priority_that_would_not_count():
    config = "kind: ConfigMap\nmetadata: {name: podtide-budgets}\ndata: {gpus: '{limit: 8, namespaces: [a, b]}'}"
    files = {"budgets.yaml": config, "app.yaml": "podtide.dev/policy: 'budget: {name: gpus, priority: 10}'"}
    faults, (warning,) = review(files, built_in_plugins())
    assert not faults
    assert "budget.priority is 10 and counts as 0" in warning.problem
