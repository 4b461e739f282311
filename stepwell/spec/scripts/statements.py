"""Following statements. Where the source does not show which branch is taken, all are."""

import ast
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from stepwell.spec.scripts.expressions import Expressions
from stepwell.spec.scripts.modules import nodes_in
from stepwell.spec.scripts.operations import apply, items_of
from stepwell.spec.scripts.values import (
    UNKNOWN,
    Call,
    Function,
    Object,
    Scope,
    Unknown,
    Value,
    as_text,
    either,
    forget,
    is_known,
)

Block = list[ast.stmt]
_MAX_ROUNDS = 100


class Statements(Expressions):
    def __init__(self) -> None:
        super().__init__()
        self.doubts = 0  # how many of the branches that lead here may not be taken
        self.raises = 0
        self.decorated: list[Function] = []  # by a library

    @abstractmethod
    def load(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None: ...

    @contextmanager
    def in_doubt(self) -> Iterator[None]:
        self.doubts += 1
        try:
            yield
        finally:
            self.doubts -= 1

    def follow(self, block: Block, scope: Scope) -> bool:
        """Whether the block surely returns."""
        for node in block:
            method = getattr(self, f"_do_{type(node).__name__.lower()}", None)
            if method and method(node, scope):
                return True
        return False

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(name) if name in scope.global_names:
                self.store(scope.module, name, value)
            case ast.Name(name):
                scope.set(name, value)
            case ast.Tuple(parts) | ast.List(parts):
                fits = isinstance(value, list) and len(value) == len(parts)
                for place, part in enumerate(parts):
                    self.assign(part, value[place] if fits else UNKNOWN, scope)
            case ast.Attribute(owner, name):
                self.store(self.value(owner, scope), name, value)
            case ast.Subscript(owner, key):
                self.store(self.value(owner, scope), as_text(self.value(key, scope)), value)

    def store(self, owner: Value, name: str, value: Value) -> None:
        names = owner.names if isinstance(owner, Object | Scope) else owner
        if isinstance(names, list) or (isinstance(names, dict) and not is_known(name)):
            forget(names)
        elif isinstance(names, dict):
            names[name] = either(names.get(name, value), value) if self.doubts else value
        else:
            self.call(self.attribute(owner, f"{name}="), Call("", [value], {}))

    def _do_expr(self, node: ast.Expr, scope: Scope) -> None:
        self.value(node.value, scope)

    def _do_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        self.load(node, scope)

    _do_importfrom = _do_import

    def _do_assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self.value(node.value, scope)
        for target in node.targets:
            self.assign(target, value, scope)

    def _do_annassign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value, scope), scope)

    def _do_augassign(self, node: ast.AugAssign, scope: Scope) -> None:
        value = apply(node.op, self.value(node.target, scope), self.value(node.value, scope))
        self.assign(node.target, value, scope)

    def _do_global(self, node: ast.Global, scope: Scope) -> None:
        scope.global_names.update(node.names)

    def _do_nonlocal(self, node: ast.Nonlocal, scope: Scope) -> None:
        (scope.parent or scope).names.update(dict.fromkeys(node.names, UNKNOWN))

    def _do_return(self, node: ast.Return, scope: Scope) -> bool:
        scope.returned.append(self.value(node.value, scope))
        return True

    def _do_raise(self, node: ast.Raise, scope: Scope) -> None:
        """What follows is still read: the user may yet give what the script asks for."""
        self.raises += 1
        self.value(node.exc, scope)  # as in raise SystemExit(main())

    def _do_if(self, node: ast.If, scope: Scope) -> bool:
        verdict = self.test(self.value(node.test, scope))
        if verdict is None:
            return self._any_of([node.body, node.orelse], scope)
        return self.follow(node.body if verdict else node.orelse, scope)

    def _do_match(self, node: ast.Match, scope: Scope) -> bool:
        self.value(node.subject, scope)
        return self._any_of([*(case.body for case in node.cases), []], scope)

    def _do_try(self, node: ast.Try, scope: Scope) -> bool:
        returns = self.follow([*node.body, *node.orelse], scope)
        # A handler that sets a name again is a fallback, as for an import. The first value stays.
        kept = dict(scope.names)
        self._any_of([*(handler.body for handler in node.handlers), []], scope)
        scope.names |= {name: each for name, each in kept.items() if isinstance(each, Unknown)}
        return self.follow(node.finalbody, scope) or returns

    def _do_with(self, node: ast.With, scope: Scope) -> bool:
        for item in node.items:
            value = self.value(item.context_expr, scope)
            if item.optional_vars:
                self.assign(item.optional_vars, value, scope)
        return self.follow(node.body, scope)

    def _do_for(self, node: ast.For, scope: Scope) -> None:
        items = items_of(self.value(node.iter, scope))
        if not items or len(items) > _MAX_ROUNDS:
            self.assign(node.target, UNKNOWN, scope)
            self._do_while(node, scope)
            return
        for item in items:
            self.assign(node.target, item, scope)
            if nodes_in(node, (ast.Break, ast.Continue)):
                self._any_of([node.body, []], scope)
            else:
                self.follow(node.body, scope)

    def _do_while(self, node: ast.While | ast.For, scope: Scope) -> None:
        """One round stands for all, so what the loop changes is not known in it."""
        for each in nodes_in(node, (ast.Name,)):
            if isinstance(each.ctx, ast.Store):
                scope.set(each.id, UNKNOWN)
        self._any_of([node.body, []], scope)

    def _any_of(self, blocks: list[Block], scope: Scope) -> bool:
        before, outcomes = dict(scope.names), []
        with self.in_doubt():
            for block in blocks:
                scope.names = dict(before)
                if not self.follow(block, scope):
                    outcomes.append(scope.names)
        for name in {name for names in outcomes for name in names}:
            scope.names[name] = either(*(names[name] for names in outcomes if name in names))
        return not outcomes

    def _do_functiondef(self, node: ast.FunctionDef, scope: Scope) -> None:
        value: Value = self.function(node, scope)
        for each in reversed(node.decorator_list):
            value = self._decorated(value, self.value(each, scope))
        scope.set(node.name, value)

    def _decorated(self, value: Value, decorator: Value) -> Value:
        if not isinstance(decorator, Unknown):
            return self.call(decorator, Call("", [value], {}))
        if isinstance(value, Function):
            value.marks.append(decorator)
            self.decorated.append(value)
        return value

    def _do_classdef(self, node: ast.ClassDef, scope: Scope) -> None:
        body = Scope(scope.file, parent=scope)
        self.follow(node.body, body)
        for each in body.names.values():
            if isinstance(each, Function) and each.scope is body:
                each.scope = scope  # a method does not see the names in its class
        bases = [self.value(base, scope) for base in node.bases]
        scope.set(node.name, Object(body.names, bases, is_class=True))
