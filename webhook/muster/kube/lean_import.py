"""Loads kubernetes_asyncio's credentials and transport without its models, which would take 40 MB.

Its packages import everything at once, so each is put in place unrun. It is run when something else is asked of it.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_PACKAGE = "kubernetes_asyncio"


def skip_the_models() -> None:
    """For muster's own commands, before they first import `kube.client`."""
    if _PACKAGE not in sys.modules:
        top, client = _unrun(_PACKAGE), _unrun(f"{_PACKAGE}.client")
        vars(top)["client"] = client
        vars(client)["Configuration"] = import_module(f"{_PACKAGE}.client.configuration").Configuration
        vars(client)["ApiClient"] = None  # The loader of kubeconfigs imports it, for functions that muster never calls.
        import_module(f"{_PACKAGE}.config")
        del vars(client)["ApiClient"]


def _unrun(name: str) -> ModuleType:
    spec = find_spec(name)
    assert spec and spec.loader
    module, loader = sys.modules.setdefault(name, module_from_spec(spec)), spec.loader

    def run_for(attribute: str) -> object:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = run_for
    return module
