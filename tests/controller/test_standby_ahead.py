"""A recommender asks for a standby pod ahead of a request."""

from tests.controller.rig import throughout, until
from tests.controller.surroundings import deploy
from tests.controller.test_standby import BURSTABLE, Kubelet, on_standby, request, served, serving

PLUGIN = """
from podtide import *

@recommender
@reads(metrics=())
def expecting(fleet, state):
    began = state or fleet.now
    return Recommendation(int(fleet.now < began + 300), "a request is near", release=True, standby=True), began
"""


async def test_the_pod_waits_on_standby_wakes_for_a_request_and_goes_when_none_is_expected(rig):
    (rig.plugin_folder / "expecting.py").write_text(PLUGIN)
    app = deploy(rig, policy="recommenders: [window, expecting]\nstandby: {for: 2s}", resources=BURSTABLE)
    Kubelet(app)
    await rig.start()
    await until(lambda: len(on_standby(app)) == app.replicas == 1, 90)
    (pod,) = app.pods
    await throughout(lambda: on_standby(app) == [pod] and app.replicas == 1, 60)
    request(app)
    await until(lambda: pod in serving(app), 2)
    served(app, 0)
    await until(lambda: len(on_standby(app)) == app.replicas == 1, 30)
    await until(lambda: app.replicas == 0, 300)
