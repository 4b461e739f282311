"""Following a script through its project's modules, functions and classes, without running it.

Nothing of the script is executed or imported. A call into a library is only noted, unless `library`
has a stand-in for it.
"""

import ast
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

from stepwell.errors import InputError
from stepwell.spec.scripts import modules
from stepwell.spec.scripts.expressions import TooLongError
from stepwell.spec.scripts.operations import PURE, member
from stepwell.spec.scripts.statements import Statements
from stepwell.spec.scripts.values import (
    HOLE,
    UNKNOWN,
    Call,
    Function,
    Library,
    Object,
    Scope,
    StandIn,
    Unknown,
    Value,
    as_text,
    either,
    forget,
)

_MAX_ORIGIN = 200
_MAX_PACKAGE_BYTES = 400_000  # the rest of a larger one is taken for a library


class Tracer(Statements):
    def __init__(self, script: Path, folder: Path, python_path: Path) -> None:
        """`folder` is the script's working folder."""
        super().__init__()
        self.calls: list[Call] = []
        self.trees: dict[Path, ast.Module] = {}
        self.is_complete = False
        self.library: Library = PURE | {"vars": _names_of, "functools.wraps": _wraps}
        self._script, self._folder = script, folder
        self._search_path = [script.parent, python_path]
        self._modules: dict[Path, Scope] = {}
        self._bytes: Counter[tuple[str, ...]] = Counter()
        self._instances: list[Object] = []
        self._stack: list[ast.AST] = []
        self._entered: set[ast.AST] = set()

    def trace(self) -> None:
        self.trees[self._script] = modules.parse(self._script)
        with suppress(TooLongError, RecursionError):
            self._module(self._script, "__main__")
            self._call_hooks()
            self.is_complete = True

    def load(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                whole, top = self._imported(alias.name), alias.name.partition(".")[0]
                scope.set(alias.asname or top, whole if alias.asname else self._imported(top))
            return
        source = self._imported(node.module or "", scope.file, node.level)
        for alias in node.names:
            if alias.name != "*":
                scope.set(alias.asname or alias.name, self.attribute(source, alias.name))
            elif isinstance(source, Scope):
                scope.names |= {k: v for k, v in source.names.items() if not k.startswith("_")}

    def _imported(self, name: str, importer: Path = Path(), level: int = 0) -> Value:
        folders = list(importer.parents)[level - 1 : level] if level else self._search_path
        if file := modules.find(name, folders):
            return self._module(file, name)
        top, *rest = name.split(".")
        return reduce(self.attribute, rest, Unknown(top))

    def _module(self, file: Path, name: str) -> Value:
        if file not in self._modules:
            package = Path(os.path.relpath(file, self._folder)).parts[:1]
            if self._bytes[package] > _MAX_PACKAGE_BYTES:
                return Unknown(name)
            self._bytes[package] += file.stat().st_size
            names = {"__name__": name, "__file__": os.path.relpath(file, self._folder)}
            self._modules[file] = scope = Scope(file, names)
            with suppress(InputError):  # a folder has no code, and others may be Python 2
                self.trees[file] = self.trees.get(file) or modules.parse(file)
                self.follow(self.trees[file].body, scope)
        return self._modules[file]

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Unknown):
            origin = f"{owner.origin}.{name}"[-_MAX_ORIGIN:]
            return self.library.get(origin) if origin in self.library else Unknown(origin)
        if isinstance(owner, Scope):
            return owner.names[name] if name in owner.names else self._submodule(owner, name)
        if isinstance(owner, Object):
            return owner.names if name == "__dict__" else self._inherited(owner, name)
        if isinstance(owner, StandIn):
            return owner.attribute(name)
        return member(owner, name) or partial(self._call_method, owner, name)

    def _submodule(self, package: Scope, name: str) -> Value:
        folder = package.file.parent if package.file.name == "__init__.py" else package.file
        file = modules.find(name, [folder])
        return self._module(file, name) if file else Unknown(f".{name}")

    def _inherited(self, owner: Object, name: str) -> Value:
        lineage = owner.lineage()
        holder = next((e for e in lineage if isinstance(e, Object) and name in e.names), None)
        instance = owner.names.get("super()", owner)
        if holder is None:
            return self.attribute(instance.names.get("base()", Unknown("self")), name)
        found = holder.names[name]
        if not (isinstance(found, Function) and holder.is_class):
            return found
        if Unknown("staticmethod") in found.marks:
            return found
        if instance.is_class and Unknown("classmethod") not in found.marks:
            return found
        above = {"super()": Object({"super()": instance}, holder.bases)}
        method = replace(
            found, scope=Scope(found.scope.file, above, found.scope), bound=(instance,)
        )
        return UNKNOWN if Unknown("property") in found.marks else method

    def _call_method(self, owner: Value, name: str, call: Call) -> Value:
        """One that may change a list or a dict, or reads or writes a file."""
        self.calls.append(Call(f".{name}", [owner, *call.args], call.keywords))
        given = call.get("", 0, {})
        if isinstance(owner, dict) and name == "update" and isinstance(given, dict):
            for key, value in (given | call.keywords).items():
                self.store(owner, HOLE if key == "**" else key, value)
        elif isinstance(owner, list | dict):
            forget(owner)
        return owner if name == "open" else UNKNOWN

    def call(self, callee: Value, call: Call) -> Value:
        if isinstance(callee, Function):
            return self._enter(callee, call)
        if isinstance(callee, Object):
            if callee.is_class:
                return self._instantiate(callee, call)
            return self.call(self._inherited(callee, "__call__"), call)
        if isinstance(callee, Unknown):
            return self._call_library(call._replace(origin=callee.origin))
        return callee(call) if callable(callee) else UNKNOWN

    def _call_library(self, call: Call) -> Value:
        self.calls.append(call)
        if callable(builtin := self.library.get(call.origin)):
            return builtin(call)
        if call.origin.startswith("sys.path.") and isinstance(added := call.args[-1:], list):
            self._search_path += [self._folder / each for each in added if isinstance(each, str)]
        if call.origin == "setattr" and isinstance(target := call.get("", 0), Object):
            self.store(target, as_text(call.get("", 1, UNKNOWN)), call.get("", 2))
        given = call.keywords.get("args")
        args = [UNKNOWN] * (call.name == "spawn") + given if isinstance(given, list) else []
        for function in (each for each in call.values if isinstance(each, Function)):
            self._call_somehow(function, args)
        lent = [each for each in call.values if isinstance(each, StandIn)]
        return lent[0].lent() if lent else Unknown(f"{call.origin}()")

    def _call_somehow(self, function: Function, args: list[Value]) -> None:
        with self.in_doubt():
            self._enter(function, Call("", args, {"**": UNKNOWN}))

    def _call_hooks(self) -> None:
        """What only a library calls, such as Lightning's validation_step or an event's handler."""
        for function in self.decorated:
            is_handler = any("()." in getattr(mark, "origin", "") for mark in function.marks)
            if is_handler and function.node not in self._entered:
                self._call_somehow(function, [])
        for instance in self._instances:
            if any(isinstance(base, Unknown) for base in instance.lineage()):
                classes = [each for each in instance.lineage() if isinstance(each, Object)]
                for name in [name for each in classes for name in each.names]:
                    method = self._inherited(instance, name)
                    if isinstance(method, Function) and method.node not in self._entered:
                        self._call_somehow(method, [])

    def _instantiate(self, of: Object, call: Call) -> Value:
        instance = Object({}, [of])
        self._instances.append(instance)
        for base in filter(callable, of.lineage()):  # such as a subclass of ArgumentParser
            if isinstance(made := base(Call("", [], {})), StandIn):
                instance.names["base()"] = made.lent()
        if isinstance(start := self._inherited(instance, "__init__"), Function):
            self._enter(start, call)
        elif "base()" not in instance.names and (call.args or "**" in call.keywords):
            return UNKNOWN
        else:  # a dataclass
            instance.names |= call.keywords
        return instance

    def _enter(self, function: Function, call: Call) -> Value:
        node = function.node
        if node in self._stack:
            return UNKNOWN
        scope = Scope(function.scope.file, _arguments(function, call), function.scope)
        self._entered.add(node)
        self._stack.append(node)
        try:
            if isinstance(node, ast.Lambda):
                return self.value(node.body, scope)
            ends = [] if self.follow(node.body, scope) else [None]
        finally:
            self._stack.pop()
        is_generator = modules.nodes_in(node, (ast.Yield, ast.YieldFrom))
        return UNKNOWN if is_generator else either(*scope.returned, *ends)


def _arguments(function: Function, call: Call) -> dict[str, Value]:
    wanted, args = function.node.args, [*function.bound, *call.args]
    positional = [each.arg for each in (*wanted.posonlyargs, *wanted.args)]
    names = [*positional, *(each.arg for each in wanted.kwonlyargs)]
    found = {name: call.get(name, None, function.defaults.get(name, UNKNOWN)) for name in names}
    found |= zip(positional, args, strict=False)
    if wanted.vararg:
        found[wanted.vararg.arg] = args[len(positional) :]
    if wanted.kwarg:
        found[wanted.kwarg.arg] = {k: v for k, v in call.keywords.items() if k not in names}
    return found


def _names_of(call: Call) -> Value:
    owner = call.get("", 0)
    return owner.names if isinstance(owner, Object) else UNKNOWN


def _wraps(call: Call) -> Value:
    def decorate(inner: Call) -> Value:
        wrapped, wrapper = call.get("wrapped", 0), inner.get("", 0)
        if isinstance(wrapped, Function) and isinstance(wrapper, Function):
            wrapper.marks += wrapped.marks
            wrapper.name = wrapped.name
        return wrapper

    return decorate
