"""etcd, the API server, the controller manager and the scheduler."""

import json
import platform
from functools import partial

from autoscaler.kube.client import Api
from autoscaler.kube.resources import Resource
from autoscaler.sandbox.addresses import API_PORT, NODE_IP, SERVICE_RANGE
from autoscaler.sandbox.folders import Folder
from autoscaler.sandbox.identity import INSIDE_SERVER, Identity
from autoscaler.sandbox.kubelet.machine import with_retries
from autoscaler.sandbox.programs import programs_folder

ETCD_URL = "http://127.0.0.1:2379"
# Older etcd refuses to start on Arm without this variable.
ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts:podtide-system"],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        }
    ],
}


def prepare_control_plane(folder: Folder, identity: Identity) -> dict[str, list[str]]:
    """Write the files that the programs read, and return each program's command by its name."""
    kubeconfig, audit_policy = folder.memory / "kubeconfig", folder.memory / "audit-policy.json"
    identity.write_kubeconfig(kubeconfig, INSIDE_SERVER)
    audit_policy.write_text(json.dumps(AUDIT_POLICY))
    client = {"kubeconfig": kubeconfig, "leader-elect": "false", "secure-port": 0}
    flags: dict[str, dict[str, object]] = {
        "etcd": {
            "data-dir": folder.memory / "etcd",
            "listen-client-urls": ETCD_URL,
            "advertise-client-urls": ETCD_URL,
            "listen-peer-urls": "http://127.0.0.1:2380",
            # A lone member still waits out one election before it serves.
            "heartbeat-interval": 20,
            "election-timeout": 100,
        },
        "kube-apiserver": {
            "etcd-servers": ETCD_URL,
            "bind-address": NODE_IP,
            "advertise-address": NODE_IP,
            "secure-port": API_PORT,
            "tls-cert-file": identity.certificate,
            "tls-private-key-file": identity.key,
            "token-auth-file": identity.tokens,
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": SERVICE_RANGE,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": identity.key,
            "service-account-signing-key-file": identity.key,
            "kubelet-preferred-address-types": "InternalIP",
            # No cluster IP leads anywhere, so a webhook is called at an endpoint of its Service.
            "enable-aggregator-routing": "true",
            # The nodes send no heartbeats, so this plugin and the nodelifecycle controller would taint them.
            "disable-admission-plugins": "TaintNodesByCondition",
            # As in OpenShift.
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            # With this on, a watch that gives no resourceVersion waits for a progress report, which conda-forge's
            # etcd 3.4 cannot be asked for, and fails with a 504.
            "feature-gates": "WatchList=false",
            "audit-policy-file": audit_policy,
            "audit-log-path": folder.audit_log,
        },
        "kube-controller-manager": {
            **client,
            "controllers": "*,-nodelifecycle",
            "root-ca-file": identity.certificate,
            # The webhook knows the ReplicaSet controller by its account.
            "use-service-account-credentials": "true",
        },
        "kube-scheduler": client,
    }
    return {
        name: [str(programs_folder() / name), *(f"--{flag}={value}" for flag, value in chosen.items())]
        for name, chosen in flags.items()
    }


async def exempt_kubernetes_controllers(api: Api) -> None:
    """Exempts the controllers, before they start, from OwnerReferencesPermissionEnforcement's look-up of kinds.

    That plugin remembers kinds for 30 s. After a look-up from before podtide's CRD was there, the plugin would
    refuse podtide's Services for that long. No look-up is made for an account that may finalize anything.
    """
    group, metadata = "rbac.authorization.k8s.io", {"name": "sandbox:finalize-anything"}
    rule = {"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}
    binding = {
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", **metadata},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:serviceaccounts:kube-system"}],
    }
    for plural, content in (("clusterroles", {"rules": [rule]}), ("clusterrolebindings", binding)):
        await with_retries(
            partial(api.create, Resource(f"{group}/v1", plural).path(), {"metadata": metadata, **content})
        )
