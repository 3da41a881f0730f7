"""What a revision gets of its budget, and how that is worded."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import nlargest

from autoscaler.controller.budgets.records import lease_name
from autoscaler.controller.conditions import Problem
from autoscaler.kube.pod_requests import UNIT
from autoscaler.kube.resources import Json
from autoscaler.policy.settings.budget_claims import BudgetClaim
from autoscaler.policy.settings.budgets import BUDGETS_CONFIG_MAP, Budget
from autoscaler.policy.settings.faults import suggestion
from decider.budget.allocation import WEIGHT_PARTS
from decider.budget.ledger import MOST_ENTRIES, Allowance, Plan

NOTHING_NEW = "so it gets no new pod"
MOST_NAMED, MOST_EXPLAINED = 3, 20
OTHERS = "another namespace"
NO_PLAN = Plan({}, {}, {})


@dataclass(frozen=True, slots=True)
class BudgetStatus:
    budget: str
    # None while nothing is granted, and nothing taken back.
    allowance: Allowance | None = None
    problem: Problem | None = None
    # The revisions that have the most of the budget, while this revision gets less than it wants.
    holders: str = ""
    # For `explain` alone.
    limit: Budget | None = field(default=None, compare=False)
    plan: Plan = field(default=NO_PLAN, compare=False)
    revision: str = field(default="", compare=False)


def refusal(claim: BudgetClaim, namespace: str, budgets: Mapping[str, Budget]) -> Problem | None:
    """Why this claim is on no budget. The message says nothing of the budgets that the namespace may not use."""
    budget = budgets.get(claim.name)
    if not claim.name:
        return _UNREADABLE
    if budget is None or not budget.is_open_to(namespace):
        usable = [name for name, each in budgets.items() if each.is_open_to(namespace)]
        other = f", or {suggestion(claim.name, usable)}" if usable else ""
        if budget:
            cause = f"The budget {claim.name} is not open to the namespace {namespace}, {NOTHING_NEW}."
            return Problem("BudgetForbidden", f"{cause} Have an operator add it in {BUDGETS_CONFIG_MAP}{other}")
        cause = f"The ConfigMap {BUDGETS_CONFIG_MAP} has no usable budget {claim.name}, {NOTHING_NEW}."
        return Problem("UnknownBudget", f"{cause} Have an operator add or correct it{other}")
    return None


def unreadable_record(budget: str) -> Problem:
    cause = f"The Lease {lease_name(budget)} in podtide's namespace cannot be read, {NOTHING_NEW}."
    return Problem("BudgetUnrecorded", f"{cause} Have an operator delete it; it is then made again.")


def unwritten_record(budget: str, status: int | None) -> Problem:
    cause = f"The API server answers {status} to writes of the Lease {lease_name(budget)}, {NOTHING_NEW}."
    return Problem("BudgetUnrecorded", f"{cause} Have an operator check the controller's log.")


def status_of(name: str, claim: BudgetClaim, budget: Budget, plan: Plan, want: int) -> BudgetStatus:
    allowance, entry = plan.allowances[name], plan.entries.get(name)
    problem, holders = None, ""
    if claim.has_fault:
        problem = _UNREADABLE
    elif want and entry is None:
        cause = f"{MOST_ENTRIES} other revisions use the budget {budget.name} already, {NOTHING_NEW}."
        problem = Problem("BudgetUnrecorded", f"{cause} Have an operator split the budget.")
    elif entry and not entry.size:
        cause = f"The budget {budget.name} counts {budget.resource}, which its pods do not request, {NOTHING_NEW}."
        problem = Problem("ResourceNotRequested", f"{cause} Add it under resources.limits, or name another budget.")
    elif entry and allowance.short_at is not None:
        holders = _holders(name, _visible_amounts(name, budget, plan))
        message = f"It gets fewer pods than it wants from the budget {budget.name}"
        if entry.size > budget.limit * UNIT > 0:
            holders = "one pod takes more than the limit"
        problem = Problem("BudgetExhausted", f"{message}; {holders}.")
        if allowance.minimums_exceed:
            cause = "whose revisions' min-scale values add up to more than its limit, so priority decides"
            problem = Problem("MinimumsExceedBudget", f"{message}, {cause}; {holders}.")
    return BudgetStatus(budget.name, allowance, problem, holders, limit=budget, plan=plan, revision=name)


def explained(status: BudgetStatus) -> Json:
    budget, plan = status.limit, status.plan
    if budget is None:
        return {"name": status.budget}
    revisions, amounts = [], _visible_amounts(status.revision, budget, plan)
    names = sorted((plan.entries.keys() & amounts.keys()) | _takers(amounts))
    for name in nlargest(MOST_EXPLAINED, names, key=amounts.__getitem__):
        demand = entry.demand if (entry := plan.entries.get(name)) else None
        revisions.append(
            {
                "revision": name,
                "has": amounts[name] / UNIT,
                "wants": entry and entry.demand.want * entry.size / UNIT,
                "priority": demand and demand.priority,
                "weight": demand and demand.weight / WEIGHT_PARTS,
                "held": bool(demand and demand.kept),
            }
        )
    used = sum(plan.amounts.values()) / UNIT
    return {
        "name": budget.name,
        "resource": budget.resource,
        "limit": budget.limit,
        "used": used,
        "revisions": revisions,
    }


def _visible_amounts(own: str, budget: Budget, plan: Plan) -> Mapping[str, int]:
    """The revisions of other tenants are added up under one name."""
    if not budget.separates_tenants:
        return plan.amounts
    namespace, amounts = own.partition("/")[0], Counter[str]()
    for name, amount in plan.amounts.items():
        amounts[name if name.partition("/")[0] == namespace else OTHERS] += amount
    return amounts


def _takers(amounts: Mapping[str, int]) -> set[str]:
    return {name for name, amount in amounts.items() if amount}


def _holders(own: str, amounts: Mapping[str, int]) -> str:
    """With no amounts, since each change is a write to the status."""
    others = sorted(_takers(amounts) - {own})
    if not others:
        return "no other revision has any of it"
    named = sorted(nlargest(MOST_NAMED, others, key=amounts.__getitem__))
    rest = " and others" * (len(others) > len(named))
    return f"{', '.join(named)}{rest} {'has' if len(others) == 1 else 'have'} the rest"


_UNREADABLE = Problem(
    "BudgetUnreadable",
    f"Its policy's budget has a fault, {NOTHING_NEW}. Correct what the condition SettingsValid names.",
)
