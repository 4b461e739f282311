"""The value of an expression."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterable

from stepwell.spec.scripts.operations import apply, attempt, bounded, items_of
from stepwell.spec.scripts.values import (
    HOLE,
    UNKNOWN,
    Call,
    Function,
    Scope,
    Unknown,
    Value,
    as_text,
    either,
    forget,
    is_known,
    truth,
)

_MAX_STEPS = 300_000  # about half a second


class TooLongError(Exception):
    pass


class Expressions(ABC):
    def __init__(self) -> None:
        self.tested: set[str] = set()  # the origins of values that are asked if true or None
        self._steps = 0

    @abstractmethod
    def call(self, callee: Value, call: Call) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None: ...

    def value(self, node: ast.expr | None, scope: Scope) -> Value:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise TooLongError
        if node is None:
            return None
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        return method(node, scope) if method else UNKNOWN

    def test(self, value: Value) -> bool | None:
        if isinstance(value, Unknown):
            self.tested.add(value.origin)
        return truth(value)

    def function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
        given = node.args
        positional = [*given.posonlyargs, *given.args]
        pairs = [
            *zip(reversed(positional), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.value(default, scope) for name, default in pairs if default}
        return Function(getattr(node, "name", ""), node, scope, defaults)

    _lambda = function

    def _constant(self, node: ast.Constant, scope: Scope) -> Value:
        return bounded(node.value)

    def _name(self, node: ast.Name, scope: Scope) -> Value:
        return scope.get(node.id)

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Value:
        return self.attribute(self.value(node.value, scope), node.attr)

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        callee = self.value(node.func, scope)
        if callee == Unknown("super"):
            return scope.get("super()")
        args = self._spread(node.args, scope)
        keywords = self._pairs(((each.arg, each.value) for each in node.keywords), scope)
        return self.call(callee, Call("", args, keywords))

    def _list(self, node: ast.List, scope: Scope) -> Value:
        return bounded(self._spread(node.elts, scope))

    _tuple = _set = _list

    def _dict(self, node: ast.Dict, scope: Scope) -> Value:
        keys = (as_text(self.value(key, scope)) if key else None for key in node.keys)
        pairs = self._pairs(zip(keys, node.values, strict=True), scope)
        if "**" in pairs:  # unlike in a call, it may replace what stands before it
            forget(pairs)
        return pairs

    def _spread(self, nodes: list[ast.expr], scope: Scope) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items = items_of(self.value(node.value, scope))
                values += [UNKNOWN] if items is None else items
            else:
                values.append(self.value(node, scope))
        return values

    def _pairs(
        self, pairs: Iterable[tuple[str | None, ast.expr]], scope: Scope
    ) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for key, node in pairs:
            value = self.value(node, scope)
            if key is not None:
                found[key] = value
            elif isinstance(value, dict):
                found |= value
            else:
                found["**"] = UNKNOWN
        return found

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        owner, key = self.value(node.value, scope), self.value(node.slice, scope)
        if isinstance(owner, Unknown):
            return Unknown(f"{owner.origin}[]")
        if isinstance(owner, list | dict | str) and is_known(key):
            return attempt(owner.__getitem__, key)
        return UNKNOWN

    def _joinedstr(self, node: ast.JoinedStr, scope: Scope) -> Value:
        return bounded("".join(as_text(self.value(part, scope)) for part in node.values))

    def _formattedvalue(self, node: ast.FormattedValue, scope: Scope) -> Value:
        value = self.value(node.value, scope)
        return HOLE if node.format_spec and not isinstance(value, str) else value

    def _binop(self, node: ast.BinOp, scope: Scope) -> Value:
        return apply(node.op, self.value(node.left, scope), self.value(node.right, scope))

    def _unaryop(self, node: ast.UnaryOp, scope: Scope) -> Value:
        operand = self.value(node.operand, scope)
        if isinstance(node.op, ast.Not):
            self.test(operand)
        return apply(node.op, operand)

    def _compare(self, node: ast.Compare, scope: Scope) -> Value:
        sides = [self.value(side, scope) for side in (node.left, *node.comparators)]
        if sides[1] is None:
            self.test(sides[0])
        results = [apply(sign, *sides[at : at + 2]) for at, sign in enumerate(node.ops)]
        return all(results) if all(map(is_known, results)) else UNKNOWN

    def _boolop(self, node: ast.BoolOp, scope: Scope) -> Value:
        decisive, is_sure = isinstance(node.op, ast.Or), True
        for part in node.values:
            verdict = self.test(value := self.value(part, scope))
            if verdict == decisive:
                return value if is_sure or not decisive else UNKNOWN
            is_sure &= verdict is not None
        return value if is_sure else UNKNOWN

    def _ifexp(self, node: ast.IfExp, scope: Scope) -> Value:
        verdict = self.test(self.value(node.test, scope))
        if verdict is None:
            return either(self.value(node.body, scope), self.value(node.orelse, scope))
        return self.value(node.body if verdict else node.orelse, scope)

    def _namedexpr(self, node: ast.NamedExpr, scope: Scope) -> Value:
        self.assign(node.target, value := self.value(node.value, scope), scope)
        return value

    def _listcomp(self, node: ast.ListComp, scope: Scope) -> Value:
        loop, inner = node.generators[0], Scope(scope.file, parent=scope)
        items, results = items_of(self.value(loop.iter, scope)), []
        for item in [UNKNOWN] if items is None else items:
            self.assign(loop.target, item, inner)
            results.append(self.value(node.elt, inner))
        return UNKNOWN if items is None or loop.ifs or node.generators[1:] else results

    _generatorexp = _listcomp
