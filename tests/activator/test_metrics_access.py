"""Who sees the series about tenants. The controller serves its page with the same function."""

import pytest
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client import REGISTRY, Gauge

from autoscaler.runtime import metrics_page
from tests.activator.rig import LOOPBACK, OK, request, until


@pytest.fixture
def signal():
    gauge = Gauge("podtide_test_signal", "As the controller has.", ["revision", "signal"])
    gauge.labels("bank/payroll", "waiting").set(7)
    yield
    REGISTRY.unregister(gauge)


@pytest.mark.parametrize(
    ("stored", "shown", "is_public", "sees"),
    [
        pytest.param("s3cret\n", "Bearer s3cret", False, True, id="the token"),
        pytest.param("s3cret", None, False, False, id="no token"),
        pytest.param("s3cret", "Bearer s3crét", False, False, id="a wrong token"),
        pytest.param("", "Bearer ", False, False, id="an empty Secret"),
        pytest.param(None, "Bearer s3cret", False, False, id="a Secret that is not mounted yet"),
        pytest.param(None, None, True, True, id="opened by the operator"),
    ],
)
async def test_only_the_token_shows_tenants(rig, signal, tmp_path, monkeypatch, stored, shown, is_public, sees):
    monkeypatch.setattr(metrics_page, "TOKEN_FILE", tmp_path / "token")
    if stored is not None:
        (tmp_path / "token").write_text(stored)
    rig.activator.has_public_metrics = is_public
    await rig.pod(OK)
    await rig.ask(request())
    await until(lambda: rig.activator.recorder.metrics.by_revision)
    async with TestClient(TestServer(rig.activator.admin_app(), host=LOOPBACK)) as client:
        page = await (await client.get("/metrics", headers={"Authorization": shown} if shown else {})).text()
    assert ('namespace="ns"' in page, "bank/payroll" in page) == (sees, sees)
    assert f"podtide_metrics_withheld {int(not sees)}" in page
    assert "process_cpu_seconds_total" in page
