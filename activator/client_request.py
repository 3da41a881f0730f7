"""What a request does in either HTTP version when it needs a new connection to its pod."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Generic, TypeVar

from activator.pods.backends import Backend
from activator.queue.revision import Revision
from activator.request import INTERNAL_ERROR, ProxiedRequest, Refusal
from activator.supervision import FailureLog
from activator.tls.transport import HandshakeError

log = logging.getLogger(__name__)

Connection = TypeVar("Connection")


class ClientRequest(ProxiedRequest, Generic[Connection]):
    """A request whose client is connected to this activator."""

    __slots__ = ("_dialling",)
    _dialling: asyncio.Task[None] | None

    async def _connect(self, backend: Backend) -> Connection | Refusal | None:
        """None means that the pod cannot be reached, or has gone out of use meanwhile."""
        raise NotImplementedError

    def _send(self, connection: Connection, backend: Backend) -> None:
        raise NotImplementedError

    async def _dial(self, backend: Backend) -> None:
        try:
            outcome = await self._connect(backend)
            self._dialling = None
            if outcome is None:
                self._requeue(unreachable=True)
            elif isinstance(outcome, Refusal):
                self.refuse(outcome)
            else:
                self._send(outcome, backend)
        except Exception:
            log.exception("sending a request to pod %s failed", backend.pod.key)
            if self.owner:
                self.refuse(INTERNAL_ERROR)

    def _cancel_dial(self) -> None:
        if self._dialling:
            self._dialling.cancel()
            self._dialling = None

    def _requeue(self, *, unreachable: bool) -> None:
        assert isinstance(self.owner, Revision)
        self.owner.requeue(self, unreachable=unreachable)


async def outcome_of(
    connecting: Awaitable[Connection | Refusal | None], backend: Backend, failures: FailureLog
) -> Connection | Refusal | None:
    """A pod that is not trusted gives a refusal. Any other failure gives None, so that another pod is tried."""
    try:
        return await connecting
    except HandshakeError as error:
        return Refusal(502, f"TLS to the pod failed: {error}; check its Secret serving-certs, and the trust bundles")
    except OSError:
        return None
    except Exception:
        failures.exception(f"connecting to pod {backend.pod.key}")
        return None
