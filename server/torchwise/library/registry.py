"""The one registry that every model adds itself to."""

from torchwise.engine.registry import Registry

REGISTRY = Registry()
function = REGISTRY.function
getter = REGISTRY.getter
