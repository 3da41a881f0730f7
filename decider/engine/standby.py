"""A step's stage for standby. It follows the removals, which decide first which pods stay."""

from decider.engine.observation import Observation
from decider.engine.removal_plan import RemovalPlan
from decider.engine.state import Removals
from decider.removal.state import STEADY, Goal, Verdicts
from decider.removal.workload import Workload
from decider.standby.planner import NO_STANDBY, Aim, StandbyState, plan_standby
from decider.standby.reserve import Reserve
from decider.times import earliest
from decider.value import replace


def out_of_service(workload: Workload, state: StandbyState) -> set[str]:
    """The standby pods that a requested removal need not keep serving."""
    marked = (pod.uid for pod in workload.all_pods if pod.standby.is_marked)
    return {uid for uid in marked if uid in state.retired or not state.is_waking(uid)}


def with_standby(
    plan: RemovalPlan,
    before: Removals,
    observation: Observation,
    reserve: Reserve,
    goal: Goal,
    verdicts: Verdicts,
    *,
    now: float,
) -> RemovalPlan:
    config, workload, state = observation.config, observation.workload, plan.state or Removals()
    aim = Aim(
        policy=None if config.paused else config.standby,
        pods=reserve.pods,
        may_begin=plan.stage is STEADY and not (state.scale_down.cordons or workload.rolling),
        victims=state.scale_down.cordons,
        requested=state.requested.cordons,
    )
    standby = plan_standby(before.standby, workload, goal, verdicts, aim, now)
    if standby.state == NO_STANDBY and not (standby.moves or standby.held):
        return plan
    state = replace(state, standby=standby.state)
    return replace(
        plan,
        state=state,
        cordons=state.cordons,
        held={**standby.held, **plan.held},
        moves=standby.moves,
        phases=standby.phases,
        recheck_at=earliest(plan.recheck_at, standby.recheck_at),
    )
