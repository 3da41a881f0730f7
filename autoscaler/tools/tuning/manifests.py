"""Finds the Service of a trace's Service among the manifests."""

import re

from autoscaler.tools.replay.manifests import Manifests, revision_settings
from autoscaler.tools.replay.policies import stock
from autoscaler.tools.replay.revision import ReplayError
from autoscaler.tools.tuning.current import Current
from decider.plugins.kinds import Kind


def current_of(service: str, manifests: Manifests) -> Current:
    namespace, _, name = service.lower().rpartition("/")
    # `record`, and some exports, name the revision.
    named = manifests.services.get(name) or manifests.services.get(re.sub(r"-[0-9]{5}$", "", name), [])
    exact = [each for each in named if each[1]("metadata", "namespace").text == namespace]
    found = exact or [each for each in named if not (namespace and each[1]("metadata", "namespace").text)]
    unknown = stock(manifests.base)
    if not found:
        return Current(unknown)
    if len({repr(revision_settings(place)) for _, place in found}) > 1:
        where = " and ".join(f"{file}:{place.line}" for file, place in found[:2])
        return Current(unknown, obstacle=f"{where} both describe it; give one, rendered if need be")
    file, place = found[0]
    location = f"{file}:{place.line}"
    try:
        recipe = manifests.recipe(*revision_settings(place))
        if blind := [each.plugin.name for each in recipe.left_out() if each.plugin.kind is Kind.RECOMMENDER]:
            raise ReplayError(f"it scales by {blind[0]}, on something that a trace does not have")
    except ReplayError as error:
        return Current(unknown, location, f"{location}: {str(error).splitlines()[0]}")
    return Current(recipe, location)
