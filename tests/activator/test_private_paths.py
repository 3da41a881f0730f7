"""A client cannot call a path that is podtide's alone, however it spells it."""

from tests.activator.frames import asked, client_of, pod_of
from tests.activator.rig import OK, autoscaler, request

PRIVATE = ("/drain", "/Admin/stop/?now=1")
SPELLINGS = (
    *("/drain", "/drain/", "//drain", "/drain//", "/DRAIN", "/drain?x=1", "/drain#x", "/drain.json", "/drain%20"),
    *("/%64rain", "/%2564rain", "/%2Fdrain", "/drain%3Fx", "/drain%00.png", "/%5Cdrain", "/drain;x=1", "/;x/drain"),
    *("/./drain", "/a/../drain", "/a/%2e%2E/drain", "/a/..;/drain", "/a%2Fb/../drain", "/a//../drain", "/drain/a/.."),
    *("/../drain", "//host/drain", "/admin/stop", "/admin//./stop", "/admin;v=1/x/../stop"),
)
OTHERS = (
    "/",
    "/drains",
    "/drain/pipe",
    "/shop/drain",
    "/?drain",
    "/admin",
    "/stop",
    "/a/../b",
    "/%zz",
    "/admin/x/stop",
)


async def test_every_spelling_is_refused_in_http1(rig):
    rig.show(autoscaler(private_paths=PRIVATE))
    pod = await rig.pod(OK)
    for path in (*SPELLINGS, "http://app.ns/drain", "HTTP://app.ns//%64rain?x"):
        for method in ("PUT", "GET"):
            assert (await rig.ask(request(path, method=method))).status == 403, path
    for path in OTHERS:
        await rig.ask(request(path, method="PUT"))
    assert pod.paths == list(OTHERS)


async def test_every_spelling_is_refused_in_http2(rig):
    rig.show(autoscaler(private_paths=PRIVATE, h2c=True))
    ends, client = await pod_of(rig), await client_of(rig)
    for path in SPELLINGS:
        assert (await client.whole(client.request(path, method="PUT"))).fields[":status"] == "403", path
    client.request("/drains")
    assert (await asked(ends)).seen[1].fields[":path"] == "/drains"


async def test_a_call_neither_waits_nor_wakes_even_if_it_came_before_the_path_was_known(rig):
    early = await rig.hold(request("/drain", method="PUT"))
    rig.show(autoscaler(private_paths=PRIVATE))
    assert (await early.message()).status == 403
    refused = await rig.ask(request("/drain", method="PUT"))
    assert (refused.status, rig.counts_are_zero()) == (403, True)
    assert b"podtide.dev/public-paths" in refused.body


async def test_a_private_root_leaves_other_paths_alone_and_a_path_can_be_opened_again(rig):
    rig.show(autoscaler(private_paths=("/",)))
    pod = await rig.pod(OK)
    assert [(await rig.ask(request(path))).status for path in ("/", "/a/..", "/a")] == [403, 403, 200]
    rig.show(autoscaler())
    await rig.ask(request("/"))
    assert pod.paths == ["/a", "/"]
