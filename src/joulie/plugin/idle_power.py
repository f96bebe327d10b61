"""The controller's estimate of each node's idle power. It needs numpy, so import it late."""

from contextlib import suppress

from joulie.config.catalog import builtin_catalog
from joulie.config.settings import load
from joulie.control.nodes import TraitsReader, check_quantities
from joulie.control.power_model import PowerModel
from joulie.control.settings import NodeSettings
from joulie.plugin.snapshot import ClusterSnapshot


def power_models(snapshot: ClusterSnapshot) -> dict[str, PowerModel]:
    """The model of each managed node whose Node can be read, by the builtin catalogue."""
    reader, models = TraitsReader(load(NodeSettings, {}), builtin_catalog()), {}
    for name in snapshot.twins.keys() & snapshot.nodes.keys():
        with suppress(ValueError):
            check_quantities(snapshot.nodes[name])
            objects = snapshot.nodes[name], snapshot.hardware.get(name), snapshot.twins[name]
            models[name] = reader.read(*objects).model
    return models
