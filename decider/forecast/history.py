"""What `forecast` has learned about one revision from its load, second by second.

Time is cut into slots of equal length. An onset is a second in which the revision turns from idle to busy. These
classes are stored as JSON under their fields' names, so renaming a field loses what running revisions have learned.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

from decider.forecast.arrivals import DAY, Arrivals
from decider.forecast.peaks import Peaks

# Onsets in one slot beyond this many share their statistics.
MOST_COUNTED = 8
OFFSETS_KEPT = 16
# Requests count as punctual when the first onsets of recent slots all fall within this share of a slot.
PUNCTUAL_SHARE = 0.25
MARGIN_S = 2.0
FOLLOW_UP_MEMORY_S = 50_000.0


@dataclass(slots=True)
class ArrivalHistory:
    slot_s: int
    # The number of the current slot, and the Unix second up to which load has been observed.
    slot: int
    seen_until: int
    arrivals: Arrivals = field(default_factory=Arrivals)
    peaks: Peaks = field(default_factory=Peaks)
    # In the current slot: the number of onsets, the time of the latest, the busy seconds, and their total load.
    onsets: int = 0
    onset_at: int = 0
    busy_s: int = 0
    load_sum: float = 0.0
    busy: bool = False
    # Item n is for slots that had had n + 1 onsets: [how often another followed, the seconds spent waiting for one].
    follow_ups: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0] for _ in range(MOST_COUNTED)])
    # For the latest slots with requests, the seconds from the slot's start to its first onset.
    offsets: list[int] = field(default_factory=list)

    @property
    def active(self) -> bool:
        return self.onsets > 0 or 2 * self.busy_s > self.slot_s

    @property
    def is_unbroken(self) -> bool:
        """Whether the revision has been busy without a pause for a slot's length."""
        return self.busy and self.seen_until - self.onset_at >= self.slot_s

    @property
    def level(self) -> float:
        """The current slot's mean load while busy."""
        return self.load_sum / (self.busy_s or 1)

    def observe(self, now: int, history: Sequence[float], pod_target: float) -> None:
        """`history` has a load for each second up to `now`; earlier seconds that were not seen count as quiet."""
        observed_s = len(history) - (now - self.seen_until)
        fresh = history[observed_s:] if observed_s > 0 else history
        follows, next_slot_at = now - len(fresh), 0
        for second in compress(range(follows, now), fresh):
            # Most seconds of a busy revision neither begin a slot nor follow a pause.
            if second != follows or second >= next_slot_at:
                self.busy = self.busy and second == follows
                self.note_request(second, pod_target)
                next_slot_at = (self.slot + 1) * self.slot_s
            self.busy_s += 1
            self.load_sum += fresh[second - now]
            follows = second + 1
        if follows < now or (not fresh and now > self.seen_until):
            self.busy = False
        self._advance(now, pod_target)
        self.seen_until = now

    def note_request(self, second: int, pod_target: float) -> None:
        if second // self.slot_s > self.slot:
            self._advance(second, pod_target)
        if self.busy:
            return
        if self.onsets:
            self._count_follow_up(second, 1)
        else:
            self.offsets.append(second % self.slot_s)
            del self.offsets[:-OFFSETS_KEPT]
        self.busy, self.onsets, self.onset_at = True, self.onsets + 1, second

    def follow_up_rate(self) -> float:
        """Requests a second to expect in the rest of a slot that has had some."""
        more, waited_s = self._follow_up()
        return (more + 0.25) / (waited_s + self.slot_s)

    def stays_busy(self, price: float) -> bool:
        """Whether, after any of a slot's first few requests, another is likely enough to pay for a pod."""
        if self.is_unbroken and self.follow_up_rate() * price >= 1:
            return True
        for more, waited_s in self.follow_ups[:3]:  # noqa: SIM110 - a generator takes three times as long
            if more * price < (waited_s if waited_s > 1 else 1):
                return False
        return True

    def likely_span(self) -> tuple[float, float]:
        """From and until how many seconds into a slot its first request is expected."""
        offsets, widest_s = self.offsets, PUNCTUAL_SHARE * self.slot_s
        if (
            len(offsets) == OFFSETS_KEPT
            # The last two are usually enough to tell.
            and -widest_s < offsets[-1] - offsets[-2] < widest_s
            and (last := max(offsets)) - (first := min(offsets)) < widest_s
        ):
            return first - MARGIN_S, min(last + 1 + MARGIN_S, self.slot_s)
        return 0, self.slot_s

    def _advance(self, second: int, pod_target: float) -> None:
        slot = second // self.slot_s
        if slot <= self.slot:
            return
        if self.onsets:
            self._count_follow_up((self.slot + 1) * self.slot_s, 0)
        arrivals, peaks = self.arrivals, self.peaks
        arrivals.close(self.slot, active=self.active)
        peaks.close(self.slot, self.level, pod_target)
        # The model looks back two days, so after a jump of the clock at most that many quiet slots are added.
        for quiet in range(max(self.slot + 1, slot - 2 * DAY), slot):
            arrivals.close(quiet, active=False)
            peaks.close(quiet, 0.0, pod_target)
        self.slot, self.onsets, self.busy_s, self.load_sum = slot, 0, 0, 0.0

    def _follow_up(self) -> list[float]:
        return self.follow_ups[(self.onsets or 1) - 1 if self.onsets < MOST_COUNTED else -1]

    def _count_follow_up(self, until: int, came: int) -> None:
        count = self._follow_up()
        count[0] += came
        count[1] += until - self.onset_at
        if count[1] > FOLLOW_UP_MEMORY_S:
            count[0], count[1] = count[0] / 2, count[1] / 2
