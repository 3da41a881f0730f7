import pytest

from autoscaler.demo.manifests import autoscaler_config
from autoscaler.demo.story import CONFIG
from autoscaler.sandbox.handle import Sandbox


@pytest.fixture(scope="session")
def sandbox():
    """One cluster with podtide running, shared by all tests: give your objects names of their own."""
    with Sandbox() as running:
        running.apply(autoscaler_config(CONFIG))
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (running := getattr(item, "funcargs", {}).get("sandbox")):
        report.sections.append(("podtide's logs", running.podtide_logs()))
    return report
