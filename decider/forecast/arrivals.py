"""The chance that a time slot will have a request, learned online. "Slot" here is `forecast`'s option of that name.

A slot is active if it had a request. Four tables count how often slots were active, each by a different context: the
gap since the last active slot, the place in the hour, what happened an hour and a day before, and recent activity. The
tables' log odds are mixed by logistic regression, so the context that predicts this revision best gets the most weight.
Rare requests are too few to teach that mix a daily habit, so a fifth table, of the last two days, speaks by itself.
"""

from dataclasses import dataclass, field
from math import exp, log

HOUR, DAY = 60, 1440
# Slots of history: two days, and the neighbours of the oldest.
_HISTORY = (1 << (2 * DAY + 3)) - 1
# Counts are scaled down beyond this many trials, so that a new traffic pattern replaces an old one.
MEMORY, MANY_HITS, LONGEST_MEMORY = 200, 20, 4000
PRIOR_TRIALS = 0.5
LEARNING_RATE = 0.01
SMALLEST_NUDGE = 1e-5
EXACT_GAPS = 64
_NO_TRIALS = (0, 0, 0.0)
# Where each table's keys begin.
_GAP, _CLOCK, _REPEATS, _RECENT, _DAILY = 0, 100, 200, 300, 400
# With a smaller share of active slots than this, the tables rest on few requests, and overstate a chance.
RARE, RARE_DISCOUNT = 0.02, 0.6
_LAST_TWO_HOURS = 2**120 - 1


@dataclass(slots=True)
class Arrivals:
    # Bit n is set if the slot n + 1 ago had a request.
    past: int = 0
    # Slots since the last active one, and the two gaps before that.
    gap: int = 1
    last_gap: int = 0
    gap_before: int = 0
    active_slots: int = 0
    rate: float = 0.0
    slots_seen: int = 0
    # Hits, trials and their log odds, by the keys from `_context_keys`.
    counts: dict[int, tuple[int, int, float]] = field(default_factory=dict)
    weights: list[float] = field(default_factory=lambda: [0.3, 0.3, 0.3, 0.1])

    def chance(self, slot: int, ahead: int = 0, *, active_now: bool = False) -> float:
        """The chance of a request `ahead` slots after the current `slot`, if the slots between have none."""
        if ahead and active_now:
            past, gap = (self.past << 1 | 1) << (ahead - 1), ahead
            keys = _context_keys(past, gap, self.gap, self.last_gap, slot + ahead)
        else:
            past, gap = self.past << ahead, self.gap + ahead
            keys = _context_keys(past, gap, self.last_gap, self.gap_before, slot + ahead)
        chance = self._mix(keys)[0]
        if self.rate >= RARE:
            return chance
        hits, trials, _ = self.counts.get(_daily_key(past, gap), _NO_TRIALS)
        return max(RARE_DISCOUNT * chance, (hits - 0.5) / (trials + 1))

    def close(self, slot: int, *, active: bool) -> None:
        if self.active_slots:
            keys = _context_keys(self.past, self.gap, self.last_gap, self.gap_before, slot)
            chance, (by_gap, by_clock, by_repeats, by_recent) = self._mix(keys)
            if abs(nudge := LEARNING_RATE * (active - chance)) > SMALLEST_NUDGE:
                weights = self.weights
                weights[0] += nudge * by_gap
                weights[1] += nudge * by_clock
                weights[2] += nudge * by_repeats
                weights[3] += nudge * by_recent
            if self.rate < RARE and (daily := _daily_key(self.past, self.gap)) != _DAILY:
                keys += (daily,)
            counts, prior_hits = self.counts, PRIOR_TRIALS * self._base_chance()
            prior_misses = PRIOR_TRIALS - prior_hits
            for key in keys:
                hits, trials, _ = counts.get(key, _NO_TRIALS)
                hits, trials = hits + active, trials + 1
                # Rare events need a long memory, so a count is scaled down only after many hits or very many trials.
                if trials > MEMORY and (hits > MANY_HITS or trials > LONGEST_MEMORY):
                    hits, trials = hits * 9 // 10, trials * 9 // 10
                counts[key] = hits, trials, log((hits + prior_hits) / (trials - hits + prior_misses))
        self.slots_seen += 1
        self.rate += (active - self.rate) / (self.slots_seen if self.slots_seen < DAY else DAY)
        self.past = (self.past << 1 | active) & _HISTORY
        if active:
            self.gap, self.last_gap, self.gap_before = 1, self.gap, self.last_gap
            self.active_slots += 1
        else:
            self.gap += 1

    def _base_chance(self) -> float:
        return 0.001 + 0.998 * self.rate

    def _mix(self, keys: tuple[int, ...]) -> tuple[float, tuple[float, ...]]:
        """Replay calls this for every slot, so it has no loop."""
        counts, weights = self.counts, self.weights
        odds: tuple[float, ...]
        try:
            odds = counts[keys[0]][2], counts[keys[1]][2], counts[keys[2]][2], counts[keys[3]][2]
        except KeyError:
            base_odds = log(self._base_chance() / (1 - self._base_chance()))
            odds = tuple(counts[key][2] if key in counts else base_odds for key in keys)
        total = weights[0] * odds[0] + weights[1] * odds[1] + weights[2] * odds[2] + weights[3] * odds[3]
        return 1 / (1 + exp(-total)) if total > -30 else 0.0, odds


def _daily_key(past: int, gap: int) -> int:
    """The key for whether this slot, or a slot within two of it, was active on each of the last two days."""
    days = past >> (DAY - 3) & 0b11111, past >> (2 * DAY - 3) & 0b11111
    if days == (0, 0):
        return _DAILY
    yesterday, before = (2 if bits & 0b100 else bits > 0 for bits in days)
    # Today's request may have just come.
    return _DAILY + (yesterday * 3 + before) * 2 + (gap > 3)


def _context_keys(past: int, gap: int, last_gap: int, gap_before: int, slot: int) -> tuple[int, ...]:
    yesterday, recent = past >> (DAY - 3) & 0b11111, past & _LAST_TWO_HOURS
    repeats = (
        (yesterday >> 2 & 1)
        | (yesterday & 0b11011 > 0) << 1
        | (past >> (2 * DAY - 1) & 1) << 2
        | (recent >> (HOUR - 1) & 1) << 3
        | (gap == last_gap) << 4
        | (gap == gap_before) << 5
    )
    busyness = (recent & 0x3FF).bit_count().bit_length() * 8 + (recent >> 10).bit_count().bit_length()
    return (
        _GAP + (gap if gap <= EXACT_GAPS else EXACT_GAPS + min(gap.bit_length(), 16)),
        _CLOCK + slot % HOUR,
        _REPEATS + repeats,
        _RECENT + busyness,
    )
