"""Reads queues' attributes from one SQS endpoint."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore import exceptions
from botocore.loaders import Loader

from autoscaler.kube.tls import private_file
from autoscaler.policy.source_kinds.web import UNTRUSTED, tls_context
from podtide import Source, SourceError

COUNTS = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

# AWS's list of endpoints takes 10 MB and a while to parse, so all sources share what the importing thread has read.
_LOADER = Loader()
_LOADER.load_data_with_path("endpoints")


class SqsClient:
    def __init__(self, source: Source, region: str) -> None:
        # A misspelt key must not make the source fall back on the controller's own identity.
        if source.secret.keys() - {"ca.crt"} and not all(source.secret.get(key, "").strip() for key in KEYS[:2]):
            raise SourceError(f"needs {KEYS[0]} and {KEYS[1]} in its Secret, or no Secret to use the pod's identity")
        self._source, self._region, self._stack = source, region, AsyncExitStack()
        self._opening: asyncio.Task[Any] | None = None

    async def aclose(self) -> None:
        if self._opening:
            self._opening.cancel()
            await asyncio.gather(self._opening, return_exceptions=True)
        await self._stack.aclose()

    async def messages(self, queue_url: str) -> int:
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.create_task(self._open())
        try:
            # Opening may take longer than one read is given.
            client = await asyncio.shield(self._opening)
            reply = await client.get_queue_attributes(QueueUrl=queue_url, AttributeNames=COUNTS)
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise SourceError(_plainly(error)) from None
        counts = [reply.get("Attributes", {}).get(name, "") for name in COUNTS]
        if not all(count.isdecimal() for count in counts):
            raise SourceError("left out the count of visible or in-flight messages")
        return sum(map(int, counts))

    async def _open(self) -> Any:
        secret, session = self._source.secret, get_session()
        session.register_component("data_loader", _LOADER)
        session.set_config_variable("region", self._region)
        if KEYS[0] in secret:
            session.set_credentials(*(secret.get(key, "").strip() or None for key in KEYS))
        elif await session.get_credentials() is None:
            raise exceptions.NoCredentialsError
        authority = None
        if "ca.crt" in secret:
            tls_context(secret)
            authority = self._stack.enter_context(private_file(secret["ca.crt"].encode()))
        # The next poll is the retry, and the caller sets the time-out.
        config = AioConfig(retries={"total_max_attempts": 1}, max_pool_connections=100)
        endpoint = self._source.url.rstrip("/").rpartition("/")[0]
        return await self._stack.enter_async_context(
            session.create_client("sqs", endpoint_url=endpoint, verify=authority, config=config)
        )


def _plainly(error: Any) -> str:
    """The library's own messages name the address, the account and the role."""
    if isinstance(error, exceptions.ClientError):
        code = str(error.response.get("Error", {}).get("Code"))[:80]
        if error.operation_name != "GetQueueAttributes":
            return f"could not assume the pod's role ({code}); check the role's trust policy"
        if "NonExistentQueue" in code or code == "QueueDoesNotExist":
            return "has no such queue, or may not see it; check its name, and the source's account and region"
        if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") == 403 or "AccessDenied" in code:
            return f"answered {code}; check the source's credentials, and that they allow sqs:GetQueueAttributes"
        return f"answered {code}"
    if isinstance(error, (exceptions.NoCredentialsError, exceptions.CredentialRetrievalError)):
        return "has no AWS credentials; give the source a Secret, or the controller's ServiceAccount a role"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return UNTRUSTED
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError)):
        return "took no connection, or closed it"
    return f"failed with {type(error).__name__}"
