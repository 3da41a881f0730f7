"""Nothing in the sandbox enforces a NetworkPolicy, so the shipped one is compared with the ports in use."""

import yaml

from autoscaler.wire import ports
from autoscaler.wire.port_table import REVISION_PORTS
from tests.chart.helm import CHART


def test_clients_may_reach_every_port_on_which_an_activator_takes_requests():
    policies = yaml.safe_load_all((CHART / "manifests/base/network-policies.yaml").read_text())
    (rules,) = (each["spec"]["ingress"] for each in policies if each["metadata"]["name"] == "activator")
    listed = (each for rule in rules if "from" not in rule for each in rule["ports"])
    allowed = {port for each in listed for port in range(each["port"], each.get("endPort", each["port"]) + 1)}
    shared = {ports.ACTIVATOR_HTTP1_PORT, ports.ACTIVATOR_H2C_PORT, ports.INTERNAL_TLS_PORT}
    assert allowed - {ports.ADMIN_PORT} == shared | set(REVISION_PORTS)
    assert max(REVISION_PORTS) < 32768
