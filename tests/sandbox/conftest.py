import time

import pytest

from autoscaler.sandbox.handle import Sandbox
from tests.integration.rig import poll_pause_s


@pytest.fixture(scope="package")
def cluster():
    """A sandbox apart from the shared one, since these tests break its control plane."""
    with Sandbox(install=False) as running:
        yield running


@pytest.fixture(scope="module")
def installed(cluster):
    cluster.install()
    return cluster


@pytest.fixture
def eventually():
    def wait(read, timeout_s=60):
        deadline = (began := time.monotonic()) + timeout_s
        while not (value := read()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(poll_pause_s(began))
            began = time.monotonic()
        return value

    return wait
