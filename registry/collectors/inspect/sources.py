"""The source of a task's own solvers, tools and scorers, or of a collector's function."""

import ast
import functools
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_Node = ast.stmt | ast.expr
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_parsed = functools.lru_cache(maxsize=16)(ast.parse)


def own_sources(roots: Iterable[Any], *, alone: bool = False) -> list[str]:
    """Return the code that these callables reach, without comments or layout. Libraries' code is left out.

    With `alone`, so is the statement around a lambda or an inner function, which may be the very call that runs it.
    """
    sources, seen, waiting = set[str](), dict[int, Any](), list(roots)
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen[id(each)] = each
        waiting += _held_by(each)
        if isinstance(each, FunctionType) and _is_own(each):
            found, imported = _statements_of(each, alone)
            sources |= found
            waiting += imported
    return sorted(sources)


def _held_by(holder: Any) -> Iterator[Any]:
    """Yield the callables that a closure, a partial, a class or an object such as Inspect's chain holds."""
    held: list[Any] = []
    if isinstance(holder, FunctionType):
        for cell in holder.__closure__ or ():
            with suppress(ValueError):  # a cell that is not filled yet
                held.append(cell.cell_contents)
    elif isinstance(holder, functools.partial):
        held = [holder.func]
    elif inspect.ismethod(holder):
        held = [holder.__func__]
    else:
        held = [
            *getattr(holder, "__dict__", {}).values(),
            *(() if inspect.isclass(holder) else [type(holder)]),
        ]
    for each in held:
        yield from filter(callable, each if isinstance(each, list | tuple) else [each])


def _is_own(function: FunctionType) -> bool:
    """Say whether it is the user's, or a solver, tool or scorer of an installed package other than Inspect."""
    if str(function.__globals__.get("__name__")).partition(".")[0] in ("inspect_ai", "lookseal", "registry"):
        return False
    objects = sys.modules.get("inspect_ai._util.registry")
    registered = objects and objects.is_registry_object(function)
    return bool(registered) or not function.__code__.co_filename.startswith((*_INSTALLED, "<frozen"))


def _statements_of(function: FunctionType, alone: bool) -> tuple[set[str], list[Any]]:
    """Return its source with that of the names it uses from its file, and the callables it uses from others."""
    code = function.__code__
    try:
        module = _parsed("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):  # typed at a prompt
        return {repr((code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)]))}, []
    line = code.co_firstlineno
    nodes: list[_Node] = [each for each in module.body if _first_line(each) <= line <= (each.end_lineno or 0)]
    sources, imported, names = {code.co_qualname}, [], set[str]()
    if alone:
        inner = (each for node in nodes for each in ast.walk(node) if isinstance(each, _Definition))
        nodes = [each for each in inner if _first_line(each) == line]
        names |= {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    else:
        with suppress(SyntaxError):  # a lambda within a longer statement
            sources.add(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    for node in nodes:  # it grows as names are found
        sources.add(ast.unparse(node))
        for name in {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - names:
            names.add(name)
            binding = [each for each in module.body if name in _bound_by(each)]
            nodes += binding
            if not binding:
                for value in _imported(function, name, node):
                    sources |= {f"{name} = {value!r}"} if isinstance(value, str | int | float) else set()
                    imported += [value] if callable(value) else []
    return sources, imported


def _imported(function: FunctionType, name: str, user: _Node) -> list[Any]:
    """Return what a name from another file stands for. Of a module that is the members that `user` reads."""
    value = None if name.startswith("__") else function.__globals__.get(name)
    if not inspect.ismodule(value):
        return [value]
    if value.__name__ in sys.stdlib_module_names or (getattr(value, "__file__", "") or "").startswith(
        _INSTALLED
    ):
        return []
    reads = (each for each in ast.walk(user) if isinstance(each, ast.Attribute))
    return [getattr(value, each.attr, None) for each in reads if getattr(each.value, "id", None) == name]


def _first_line(statement: _Node) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return {e.id for e in ast.walk(statement) if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)}
    return set()
