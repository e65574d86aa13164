"""Map the type names in exports to node classes. Importing a module registers the node types that it defines."""

import threading
from collections.abc import Callable, Mapping
from importlib import import_module

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import Origin
from orchestrator.nodes.base.builtin_modules import MODULES_BY_PROVIDER, MODULES_BY_TYPE

PLUGIN_GROUP = "orchestrator.nodes"
_LLAMAINDEX_ENGINES = ("queryEngine", "subQuestionQueryEngine", "simpleChatEngine", "contextChatEngine")
_BUILTIN_PACKAGE = "orchestrator.nodes"

_import_lock = threading.RLock()


class NodeRegistry[T]:
    """The subclasses of `T`, by origin and type name."""

    def __init__(self) -> None:
        self._builtin_types: dict[Origin, dict[str, type[T]]] = {origin: {} for origin in MODULES_BY_TYPE}
        self._plugin_types: dict[Origin, dict[str, type[T]]] = {origin: {} for origin in MODULES_BY_TYPE}

    def register_node_type(self, origin: Origin, name: str, node_type: type[T]) -> None:
        """Register `node_type` under the type name `name` that exports from `origin` use."""
        is_builtin = node_type.__module__.startswith(f"{_BUILTIN_PACKAGE}.")
        (self._builtin_types if is_builtin else self._plugin_types)[origin][name] = node_type

    def find_node_type(self, origin: Origin, name: str) -> type[T]:
        """Return the node type called `name`, importing only its module. A built-in type takes precedence.

        Raises:
            FlowError: No node type has that name, or a plugin cannot be loaded.
        """
        if name not in self._builtin_types[origin]:
            if module := MODULES_BY_TYPE[origin].get(name):
                _import_builtin_module(module)
            else:
                with _import_lock:
                    _load_plugins()
        if node_type := self._builtin_types[origin].get(name) or self._plugin_types[origin].get(name):
            return node_type
        raise _create_unknown_type_error(name, self.load_all_types(origin))

    def find_provider_type_name(self, provider: str, get_provider: Callable[[type[T]], str]) -> str | None:
        """Return the name of the first Flowise node type for which `get_provider` returns `provider`, or None."""
        if module := MODULES_BY_PROVIDER.get(provider):
            _import_builtin_module(module)
        else:
            with _import_lock:
                _load_plugins()
        node_types = (self._builtin_types if module else self._plugin_types)["flowise"].copy()
        return next((name for name, node_type in node_types.items() if get_provider(node_type) == provider), None)

    def load_builtin_types(self, origin: Origin) -> Mapping[str, type[T]]:
        """Import and return every built-in node type of `origin`, by type name."""
        for module in dict.fromkeys(MODULES_BY_TYPE[origin].values()):
            _import_builtin_module(module)
        return self._builtin_types[origin]

    def load_all_types(self, origin: Origin) -> Mapping[str, type[T]]:
        """Import and return every built-in and plugin node type of `origin`, by type name."""
        _load_plugins()
        return {**self._plugin_types[origin], **self.load_builtin_types(origin)}


def _import_builtin_module(module: str) -> None:
    with _import_lock:
        import_module(f"{_BUILTIN_PACKAGE}.{module}")


def _load_plugins() -> None:
    from importlib.metadata import entry_points

    for plugin in entry_points(group=PLUGIN_GROUP):
        try:
            plugin.load()
        except Exception as error:
            cause = f"The plugin {plugin.name} cannot be loaded: {type(error).__name__}: {error}."
            raise FlowError(cause, "Repair or uninstall the plugin.", code="plugin") from error


def _create_unknown_type_error(name: str, node_types: Mapping[str, object]) -> FlowError:
    from difflib import get_close_matches

    if name.endswith("LlamaIndex") or name in _LLAMAINDEX_ENGINES:
        cause = f"The node type {name} is one of the LlamaIndex nodes, which are not supported."
        return FlowError(cause, "Rebuild the flow with the nodes of the LangChain tab.", code="unknown-node")
    fix = "Replace the node, or install a plugin that provides it."
    if nearest := get_close_matches(name, node_types, n=1, cutoff=0.8):
        fix = f"The nearest that is supported is {nearest[0]}. {fix}"
    return FlowError(f"The node type {name} is not supported.", fix, code="unknown-node")
