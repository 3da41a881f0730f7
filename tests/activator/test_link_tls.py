"""The link's token goes only to the holder of the certificate on the controller's pod."""

from autoscaler.controller.link.certificate import LinkCertificate
from autoscaler.wire.ports import LINK_CERTIFICATE_KEY
from tests.activator.rig import Controller, until


async def test_the_link_opens_only_with_the_published_certificate(rig, caplog):
    controller = Controller()
    await rig.serve_link(controller.handle_link)
    rig.show_controller(annotations={})
    rig.show_controller(annotations={LINK_CERTIFICATE_KEY: LinkCertificate().pem})
    await until(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
    rig.show_controller(annotations={LINK_CERTIFICATE_KEY: "junk"})
    await until(lambda: caplog.text.count("no link to the controller") > 1)
    assert not controller.sockets
    rig.show_controller()
    await until(lambda: controller.frames)
    assert controller.sockets[0].request.headers["Authorization"] == "Bearer token"
