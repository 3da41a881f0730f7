import pytest

from autoscaler.runtime.backoff import Backoff


@pytest.mark.parametrize(("jitter", "pauses"), [(max, [1, 2, 4, 5, 5]), (min, [0.5, 1, 2, 2.5, 2.5])])
def test_pauses_double_up_to_the_limit_and_start_over(monkeypatch, jitter, pauses):
    monkeypatch.setattr("random.uniform", jitter)
    backoff = Backoff(1, 5)
    assert [backoff.next_s() for _ in pauses] == pauses
    backoff.reset()
    assert backoff.next_s() == pauses[0]
