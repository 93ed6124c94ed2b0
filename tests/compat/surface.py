"""The SDK's public methods as introspection finds them, and as docs/compatibility.md lists them."""

import inspect
import pkgutil
import re
from importlib import import_module

import withruntime
from withruntime import wallet

from support.server import CHECKOUT

# The transport's own, which no caller is given.
INTERNAL = {"Answered", "AsyncAnswered"}


def is_the_sdks(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "withruntime"


def methods_of(kind):
    members = inspect.getmembers(kind, inspect.isfunction)
    return {name: it for name, it in members if is_the_sdks(it) and (name == "__call__" or not name.startswith("_"))}


def products(path, thing):
    """`thing` and every part of the SDK that its attributes lead to, by the path that a user would write."""
    found = {path: thing}
    for name in dir(thing):
        if not name.startswith("_") and is_the_sdks(type(part := getattr(thing, name))):
            found |= products(f"{path}.{name}", part)
    return found


def objects(runtime, sandbox):
    return products("runtime", runtime) | products("sandbox", sandbox)


def surface(runtime):
    """Row to name to function, for a sync or async client. A class that no attribute leads to is a row of its own."""
    flavour, prefix = ("async", "Async") if isinstance(runtime, withruntime.AsyncRuntime) else ("sync", "")
    client, package = (import_module(f"withruntime._{flavour}_{part}") for part in ["client", "products"])
    sandbox = getattr(client, f"{prefix}Sandbox")(runtime._t, {"id": "none"})
    kinds = {path: type(it) for path, it in objects(runtime, sandbox).items()}
    reached = {base for kind in kinds.values() for base in kind.__mro__}
    modules = [import_module(f"{package.__name__}.{it.name}") for it in pkgutil.iter_modules(package.__path__)]
    for module in [client, *modules]:
        for name, kind in inspect.getmembers(module, inspect.isclass):
            if kind.__module__ == module.__name__ and name[0] != "_" and name not in INTERNAL and kind not in reached:
                kinds[name.removeprefix("Async")] = kind
    kinds["PortForward"] = getattr(withruntime, f"{prefix}PortForward")
    return {row: methods for row, kind in kinds.items() if (methods := methods_of(kind))}


def whole_surface(runtime):
    """With what has no async form."""
    exported = {name: it for name in withruntime.__all__ if inspect.isfunction(it := getattr(withruntime, name))}
    shortcuts = {name: it for name, it in methods_of(withruntime.Sandbox).items() if name in vars(withruntime.Sandbox)}
    return surface(runtime) | {"withruntime": exported, "Sandbox": shortcuts, "wallet": methods_of(wallet)}


def table(heading):
    """The rows under a heading, as (object, its methods, the remaining cells)."""
    section = (CHECKOUT / "docs/compatibility.md").read_text().split(f"\n### {heading}\n")[1].split("\n#")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in re.findall(r"^\| `.*", section, re.M)]
    return [(row.strip("`"), re.findall(r"`(\w+)`", methods), *rest) for row, methods, *rest in rows]


WORKING = table("Methods that work")
REFUSED = table("Methods that are refused")
LOCAL = table("Methods that never call Stint")
