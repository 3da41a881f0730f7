"""From the recommenders' counts to one, with the rates, the activation scale and the scale-down delay applied."""

from decider.counting.averages import Averages
from decider.counting.cause import Cause
from decider.counting.delay import Delay, expiry, next_delay
from decider.counting.rates import rate_limits
from decider.counting.spec import Spec
from decider.times import earliest
from decider.value import Value

IDLE = Cause("idle", "there are no requests")
REQUESTS = Cause("requests", "recent requests keep one pod")
DOWN_RATE = Cause("max-scale-down-rate", "max-scale-down-rate allows no fewer yet")
ACTIVATION_SCALE = Cause("activation-scale", "activation-scale applies while there is load")
CEILING = Cause("ceiling", "a recommender allows no more for now")


class Advice(Value, frozen=True):
    """What the recommenders say together."""

    pods: int = 0
    cause: Cause = IDLE
    # The count of a recommender that follows Knative's windows is kept apart, because the rates are already in it.
    window_pods: int = 0
    window_cause: Cause = IDLE
    # Something needed for a lower count is missing.
    hold: bool = False
    # With no requests, skip the stable window and the retention period.
    release: bool = False
    at_most: int | None = None
    # A recommender wants the standby reserve filled, as load does.
    wants_standby: bool = False


def desired_count(
    advice: Advice,
    delay: Delay | None,
    spec: Spec,
    load: Averages,
    *,
    ready: int,
    replaced: int,
    busy: bool,
    now: float,
) -> tuple[int, Cause, Delay | None, float | None]:
    """Return the count, its cause, the next state of the delay, and when a timer may next change the count."""
    pods, cause = advice.pods, advice.cause
    # Whatever the recommenders say, requests keep one pod.
    if not pods and (busy or load.stable > 0):
        pods, cause = 1, REQUESTS
    needed, change_at = pods, cause.until
    # The rates cannot move a count of one pod or none, unless several are ready.
    if pods > 1 or ready > 1:
        fewest, most = rate_limits(spec, ready, replaced)
        if pods < fewest and load.has_data:
            pods, cause = fewest, DOWN_RATE
        elif pods > most:
            pods, cause = most, Cause("max-scale-up-rate", f"{cause.name} asks for more than max-scale-up-rate allows")
    if needed and pods < spec.activation_scale:
        pods, cause = spec.activation_scale, ACTIVATION_SCALE
    if advice.window_pods and advice.window_pods >= pods:
        pods, cause, change_at = advice.window_pods, advice.window_cause, advice.window_cause.until

    delay_s = spec.scale_down_delay_s if spec.reachable else 0
    delay = next_delay(delay, pods, delay_s, now) if delay_s else None
    if delay and delay.peaks:
        peak = delay.peaks[0]
        pods = peak.pods
        cause = Cause("scale-down-delay", "scale-down-delay keeps an earlier count", expiry(peak, delay_s))
        change_at = earliest(change_at, cause.until)
    if advice.at_most is not None and pods >= advice.at_most:
        pods, cause = advice.at_most, CEILING
    return pods, cause, delay, change_at
