"""The highest recent count, as a plugin's state."""

# [time, count] pairs, with counts falling from the oldest to the newest.
Peaks = list[list[float]]


def recent_peak(peaks: Peaks | None, count: int, now: float, window_s: float) -> tuple[int, Peaks]:
    kept = [peak for peak in peaks or () if now - window_s < peak[0] <= now and peak[1] > count]
    kept.append([now, count])
    return int(kept[0][1]), kept
