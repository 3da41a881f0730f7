"""TLS for the link. Each controller makes a certificate at start, and publishes it on its own pod.

Activators read it from the API server, which they already trust. So there is no Secret, and nothing to renew.
"""

import logging
import ssl
from datetime import timedelta

from cryptography import x509

from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.pod_cache import PodCache
from autoscaler.kube.resources import PODS, Key
from autoscaler.kube.tls import present_certificate
from autoscaler.runtime.backoff import Backoff
from autoscaler.runtime.certificates import self_signed
from autoscaler.wire.ports import LINK_CERTIFICATE_KEY, LINK_SERVER_NAME

log = logging.getLogger(__name__)

LIFETIME = timedelta(days=3650)
FIRST_RETRY_S, LOOK_EVERY_S = 0.25, 5.0


class LinkCertificate:
    def __init__(self) -> None:
        pair = self_signed(LINK_SERVER_NAME, [x509.DNSName(LINK_SERVER_NAME)], LIFETIME)
        self.pem = pair.certificate.decode()
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.minimum_version = ssl.TLSVersion.TLSv1_3
        present_certificate(self.context, pair.key + pair.certificate)

    async def keep_published(self, api: Api, pods: PodCache, own_key: Key) -> None:
        backoff = Backoff(FIRST_RETRY_S, LOOK_EVERY_S)
        while True:
            own = pods.get(own_key)
            if not own or own.annotations.get(LINK_CERTIFICATE_KEY) != self.pem:
                try:
                    change = {"metadata": {"annotations": {LINK_CERTIFICATE_KEY: self.pem}}}
                    pods.accept(await api.patch(PODS.path(*own_key), change))
                except ApiError as error:
                    log.warning("activators cannot link to this controller until it has annotated its pod: %s", error)
            await backoff.sleep()
