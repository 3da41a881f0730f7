"""Who is told when a revision has news for the controllers."""

from typing import Any, Protocol


class Observer(Protocol):
    """Each method is given the `Revision`."""

    def traffic_began(self, revision: Any) -> None:
        """A revision that had no load has received a request."""

    def demand_changed(self, revision: Any) -> None:
        """The revision's demand changed in a way that should be sent before the next periodic report."""
