import pytest

from autoscaler.sandbox.demo.manifests import autoscaler_config
from autoscaler.sandbox.demo.scenario import CONFIG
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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow tests go first, so that the processes finish together. A folder with a cluster of its own keeps to one."""
    slow = ["knative", "sandbox", "faults", "chart", "manual", "integration"]
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder in slow[:2] else f"{folder}-{item.path.stem}"))
    items.sort(key=lambda item: slow.index(item.path.parent.name) if item.path.parent.name in slow else len(slow))
