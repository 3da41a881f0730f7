import pytest

from autoscaler.demo.manifests import workload
from autoscaler.sandbox.errors import SandboxError


@pytest.fixture(scope="module")
def installed(cluster):
    cluster.install()
    return cluster


def may(installed, account, *action):
    try:
        return "yes" in installed.kubectl(
            "auth", "can-i", f"--as=system:serviceaccount:podtide-system:{account}", *action
        )
    except SandboxError as error:
        if str(error).endswith(": no"):
            return False
        raise


@pytest.mark.parametrize(
    ("account", "action", "allowed"),
    [
        ("controller", "patch deployments --subresource=scale", True),
        ("controller", "list configmaps -n podtide-system", True),
        ("controller", "list configmaps -n default", False),
        ("controller", "delete pods", False),
        ("controller", "get secrets -n podtide-system", False),
        ("activator", "watch pods -A", True),
        ("activator", "patch pods", False),
        ("activator", "patch deployments --subresource=scale", False),
    ],
)
def test_each_account_has_only_the_rights_that_it_needs(installed, account, action, allowed):
    assert may(installed, account, *action.split()) is allowed


def test_the_namespace_refuses_a_pod_that_is_not_restricted(installed):
    with pytest.raises(SandboxError, match="violates PodSecurity"):
        installed.kubectl("run", "loose", "--image=none", "-n", "podtide-system")


def test_a_name_that_no_service_can_have_is_refused(installed):
    with pytest.raises(SandboxError, match=r"metadata\.name"):
        installed.apply(workload("my.app")[1])


def test_a_refused_write_is_in_the_audit_log_and_the_administrators_are_not(installed, eventually):
    installed.kubectl("create", "configmap", "audited")
    token = installed.kubectl("create", "token", "activator", "-n", "podtide-system").strip()
    with pytest.raises(SandboxError, match="forbidden"):
        installed.kubectl("delete", "configmap", "audited", f"--token={token}")

    (write,) = eventually(lambda: [write for write in installed.writes() if write.name == "audited"])
    assert (write.account, write.verb, write.resource, write.status) == ("activator", "delete", "configmaps", 403)
