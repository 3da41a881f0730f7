"""Connects to a pod or another activator, over TLS where that is asked for."""

import asyncio
import ssl

from activator.cpu.protocol import FairProtocol
from activator.tls.certificates import DATA_PLANE_NAME, Certificates
from activator.tls.transport import HandshakeError, TlsTransport

# Longer than connecting may take, since the peer's process has to run for it.
HANDSHAKE_TIMEOUT_S = 10.0


class Dialer:
    def __init__(self, certificates: Certificates, timeout_s: float) -> None:
        self._certificates, self._timeout_s = certificates, timeout_s

    async def connect(
        self, protocol: FairProtocol, address: tuple[str, int], tls_name: str | None, *, http2: bool = False
    ) -> None:
        """Raises OSError if the peer cannot be reached, and HandshakeError if it does not prove to be `tls_name`."""
        if tls_name is None:
            await self._open(protocol, address)
            return
        outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

        def check(session: ssl.SSLObject | Exception) -> None:
            if not outcome.done():
                outcome.set_result(_fault_of(session, tls_name))

        context = self._certificates.client(http2=http2)
        tls = TlsTransport(protocol, context, server_name=DATA_PLANE_NAME, on_handshake=check)
        await self._open(tls, address)
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
                if fault := await outcome:
                    raise fault
        except BaseException:
            tls.abort()
            raise

    async def _open(self, protocol: FairProtocol, address: tuple[str, int]) -> None:
        """The time-out runs in two halves, or a pause of this process would be taken for a pod that does not accept."""
        loop, half_s = asyncio.get_running_loop(), self._timeout_s / 2
        async with asyncio.timeout(None) as timeout:
            first_half = loop.call_later(half_s, lambda: timeout.reschedule(loop.time() + half_s))
            try:
                await loop.create_connection(lambda: protocol, *address)
            finally:
                first_half.cancel()


def _fault_of(session: ssl.SSLObject | Exception, name: str) -> Exception | None:
    if isinstance(session, ssl.SSLError):
        return HandshakeError(getattr(session, "verify_message", None) or session.reason)
    if isinstance(session, Exception):
        return session
    if ("DNS", name) not in (session.getpeercert() or {}).get("subjectAltName", ()):
        return HandshakeError(f"its certificate is not for {name}")
    return None
