from contextlib import ExitStack

import pytest


@pytest.fixture(scope="module")
def run():
    """Holds a module's server, so that a test can stop it and start it again."""
    with ExitStack() as stack:
        yield stack
