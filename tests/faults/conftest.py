from tests.integration.conftest import rig

__all__ = ["rig"]
