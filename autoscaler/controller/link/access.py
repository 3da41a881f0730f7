"""Lets only podtide's activators onto the link."""

import logging
from collections.abc import Callable
from hashlib import sha256

from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.resources import TOKEN_REVIEWS
from autoscaler.runtime import clock
from autoscaler.wire.ports import LINK_AUDIENCE

log = logging.getLogger(__name__)

# A reviewed token is remembered, so that an activator can redial while the API server is away.
REMEMBERED_S = 600.0
UNKNOWN_ADDRESS_PAUSE_S = 0.5
POD_NAME_EXTRA = "authentication.kubernetes.io/pod-name"


class TokenAuthenticator:
    def __init__(self, api: Api, namespace: str, is_activators_address: Callable[[str], bool]) -> None:
        self._api, self._is_activators_address = api, is_activators_address
        self._account = f"system:serviceaccount:{namespace}:activator"
        self._reviewed: dict[bytes, tuple[str, float]] = {}
        self._next_unknown_address_at = 0.0

    async def authenticate(self, authorization: str, address: str) -> str | None:
        """Return the pod that the token is bound to, "" if it is bound to none, or None to refuse."""
        token, now = authorization.removeprefix("Bearer "), clock.now()
        digest = sha256(token.encode(errors="replace")).digest()
        self._reviewed = {known: entry for known, entry in self._reviewed.items() if entry[1] > now}
        if digest in self._reviewed:
            return self._reviewed[digest][0]
        if not token or not token.isascii():
            return None
        if not self._is_activators_address(address):
            # Callers at other addresses must not be able to flood the API server with TokenReviews.
            if now < self._next_unknown_address_at:
                return None
            self._next_unknown_address_at = now + UNKNOWN_ADDRESS_PAUSE_S
        try:
            review = await self._api.create(
                TOKEN_REVIEWS.path(), {"spec": {"token": token, "audiences": [LINK_AUDIENCE]}}
            )
        except ApiError as error:
            log.warning("could not review a token: %s", error)
            return None
        status = review.get("status", {})
        if (
            not status.get("authenticated")
            or LINK_AUDIENCE not in status.get("audiences", ())
            or status["user"]["username"] != self._account
        ):
            return None
        pod: str = status["user"].get("extra", {}).get(POD_NAME_EXTRA, [""])[0]
        self._reviewed[digest] = pod, now + REMEMBERED_S
        return pod
