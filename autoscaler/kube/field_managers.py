"""Who last wrote a field, as the API server records it in `managedFields`."""

from autoscaler.kube.resources import Json

# The API server takes a writer's name from its User-Agent.
OWN_MANAGER = "podtide"


def count_manager(manifest: Json) -> str:
    """The writer of `spec.replicas`, or "" if that is podtide or is not recorded."""
    managers = (
        entry.get("manager", "")
        for entry in manifest["metadata"].get("managedFields", ())
        if "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", ())
    )
    return next((name for name in managers if name != OWN_MANAGER), "")
