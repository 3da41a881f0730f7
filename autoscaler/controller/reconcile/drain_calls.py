"""Tells apps to stop taking work, with PUT, and to resume, with DELETE. One task for each pod keeps its calls in order.

The pod is annotated before the first PUT and until the last DELETE, so whoever holds the revision next can resume it.
"""

import asyncio
import logging
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from autoscaler.controller.cluster import Cluster
from autoscaler.controller.events import Events, Reference
from autoscaler.controller.inputs.pods import DrainState, TrackedPod
from autoscaler.controller.scraping.fetch import SCRAPE_TIMEOUT_S, RefusedError, ScrapeError, Session
from autoscaler.controller.work import Work
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.removals import DrainHook, Draining, read_note
from autoscaler.kube.resources import PODS, Key
from autoscaler.runtime import clock

log = logging.getLogger(__name__)

# An app may restart inside its container, where nothing shows it, so the PUT is repeated.
REPEAT_S = 5.0
RETRY_S = 1.0
LONGEST_RETRY_S = 30.0
# A call that got no answer, or an earlier controller's, may still arrive this much later and undo a newer one.
LATE_CALL_S = SCRAPE_TIMEOUT_S + 1
ON_HOST_NETWORK = "uses hostNetwork, so it is never called"


@dataclass(slots=True)
class _Calls:
    revision: Key
    state: DrainState
    # Whether the app may have got a PUT, and until when an earlier call may still arrive.
    may_be_stopped: bool
    late_until: float
    wanted: DrainHook | None = None
    has_annotated: bool = False
    container: str = ""
    failures: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class DrainCalls:
    def __init__(self, api: Api, cluster: Cluster, session: Session, events: Events, work: Work) -> None:
        self._api, self._cluster, self._session, self._events, self._work = api, cluster, session, events, work
        self._by_uid: dict[str, _Calls] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(self, key: Key, pods: Iterable[TrackedPod], hook: DrainHook | None, stop: Collection[str]) -> None:
        """Have the apps in `stop`, by pod UID, stopped, and every other app resumed."""
        for pod in pods:
            record, wanted = pod.record, hook if pod.record.uid in stop else None
            if wanted and record.host_network:
                # Its address is the node's, where the port may be anyone's.
                pod.drain.note_failure(ON_HOST_NETWORK, clock.now())
                continue
            calls, is_noted = self._by_uid.get(record.uid), Draining.KEY in record.annotations
            if calls is None:
                if not (wanted or is_noted):
                    continue
                late_until = clock.now() + LATE_CALL_S if is_noted else -math.inf
                calls = self._by_uid[record.uid] = _Calls(key, pod.drain, is_noted, late_until)
                self._tasks.add(task := asyncio.create_task(self._run(record, calls)))
                task.add_done_callback(self._tasks.discard)
            if (calls.wanted, calls.container) != (wanted, record.app_instance) or (
                wanted and calls.state is not pod.drain
            ):
                calls.wanted, calls.container, calls.state, calls.failures = wanted, record.app_instance, pod.drain, 0
                pod.drain.stopped_at, calls.has_annotated = math.inf, False
                calls.changed.set()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _run(self, first: PodRecord, calls: _Calls) -> None:
        try:
            while self._work.shards.owns(calls.revision):
                pod = self._cluster.pods.get(first.key)
                if not (pod and pod.uid == first.uid and pod.active):
                    break
                if (owner := self._cluster.autoscaler_of(pod.deployment)) and owner.key != calls.revision:
                    self._work.changed(owner.key)
                    break
                if not (calls.wanted or Draining.KEY in pod.annotations):
                    break
                calls.changed.clear()
                try:
                    pause_s = await self._next_call(pod, calls) if self._work.may_write() else RETRY_S
                except ApiError as error:
                    if error.status != 409:
                        self._note_failure(calls, f"could not be annotated first ({error.status or 'no answer'})")
                    pause_s = RETRY_S / 10 if error.status == 409 else RETRY_S
                with suppress(TimeoutError):
                    await asyncio.wait_for(calls.changed.wait(), pause_s)
        except Exception:
            # The next step starts another task.
            log.exception("%s: the drain calls failed unexpectedly", first.key)
        finally:
            calls.state.stopped_at = math.inf
            del self._by_uid[first.uid]

    async def _next_call(self, pod: PodRecord, calls: _Calls) -> float:
        """Returns the seconds until the one after."""
        note = read_note(Draining, pod.annotations)
        if note and (note.hook != calls.wanted):
            return await self._resume(pod, note.hook, calls)
        if not (pod.app_running and pod.ip) and calls.wanted:
            return RETRY_S
        if note and calls.has_annotated:
            return await self._stop(pod, note.hook, calls)
        note = Draining(calls.wanted, clock.wall(), autoscaler=calls.revision.name) if calls.wanted else None
        await self._annotate(pod, note)
        calls.has_annotated = note is not None
        return 0

    async def _stop(self, pod: PodRecord, hook: DrainHook, calls: _Calls) -> float:
        may_have_been_stopped, calls.may_be_stopped, sent_at = calls.may_be_stopped, True, clock.now()
        try:
            await self._call("PUT", pod, hook, calls)
        except ScrapeError as error:
            calls.may_be_stopped = may_have_been_stopped or not isinstance(error, RefusedError)
            self._note_failure(calls, f"{error} at :{hook.port}{hook.path}")
            return RETRY_S
        if sent_at < calls.late_until:
            return calls.late_until - sent_at
        if not calls.changed.is_set() and calls.state.stopped_at == math.inf:
            calls.state.note_stopped(pod.app_instance, clock.now())
            self._work.changed(calls.revision)
        return REPEAT_S

    async def _resume(self, pod: PodRecord, hook: DrainHook, calls: _Calls) -> float:
        sent_at = clock.now()
        if calls.may_be_stopped and not pod.host_network:
            try:
                await self._call("DELETE", pod, hook, calls)
            except ScrapeError as error:
                # An address that the policy has given up, and that refuses, was most likely a mistake.
                if not (calls.wanted and isinstance(error, RefusedError)):
                    return self._failed_to_resume(pod, calls, f"{error} at :{hook.port}{hook.path}")
            if sent_at < calls.late_until:
                return calls.late_until - sent_at
        calls.may_be_stopped = False
        await self._annotate(pod, None)
        return 0

    def _failed_to_resume(self, pod: PodRecord, calls: _Calls, failure: str) -> float:
        if not calls.failures:
            message = f"Its app was told to stop, and has not acknowledged the call to resume: it {failure}"
            self._events.warn(Reference("v1", "Pod", pod.key, pod.uid), "ResumeFailed", message)
        if calls.wanted:
            self._note_failure(calls, failure)
        calls.failures += 1
        return min(RETRY_S * calls.failures, LONGEST_RETRY_S)

    async def _call(self, method: str, pod: PodRecord, hook: DrainHook, calls: _Calls) -> None:
        if not pod.ip:
            raise RefusedError("has no address")
        try:
            await self._session.call(method, pod.ip, hook.port, hook.path)
        except ScrapeError as error:
            if not isinstance(error, RefusedError):
                calls.late_until = clock.now() + LATE_CALL_S
            raise

    async def _annotate(self, pod: PodRecord, note: Draining | None) -> None:
        metadata = {"resourceVersion": pod.version, "annotations": {Draining.KEY: note and note.text()}}
        self._cluster.pods.accept(await self._api.patch(PODS.path(*pod.key), {"metadata": metadata}))

    def _note_failure(self, calls: _Calls, failure: str) -> None:
        is_news = calls.state.failure != failure
        calls.state.note_failure(failure, clock.now())
        if is_news:
            self._work.changed(calls.revision)
