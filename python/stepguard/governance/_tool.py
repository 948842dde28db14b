"""A registered tool: its function, its declared permission and its parameters."""

from __future__ import annotations

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from stepguard._callables import is_async
from stepguard.governance import _schema
from stepguard.governance._arguments import freeze

Permission = Literal["read", "write", "destructive"]
PERMISSIONS: tuple[Permission, ...] = typing.get_args(Permission)


class Judgement(NamedTuple):
    """What a built-in tool's permission function returns, which is more than a permission."""

    permission: Permission
    #: Sentences for the model, if the call is not approved.
    advice: str = ""
    #: Raises `ToolDenied` if the tool would refuse the call anyway, so that nobody is asked in vain.
    before_asking: Callable[[], None] = lambda: None


Declaration = Permission | Callable[[dict[str, Any]], Permission | Judgement]
#: The permission under which the running sync tool was approved.
granted: ContextVar[Permission] = ContextVar("granted", default="read")


class Tool:
    def __init__(
        self, function: Callable[..., Any], permission: Declaration, name: str | None, description: str | None
    ) -> None:
        if permission not in PERMISSIONS and not callable(permission):
            raise ValueError(f"permission must be one of {PERMISSIONS} or a function, not {permission!r}")
        self.name: str = getattr(function, "__name__", "") if name is None else name
        if not re.fullmatch(r"[\w.-]{1,128}", self.name):
            raise ValueError(f"{self.name!r} cannot name a tool; pass name= with letters, digits, _, . or -")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"tool {self.name} is a generator, whose work would escape the audit; return a list"
            )
        self.function = function
        self._permission = permission
        self.has_permission_function = callable(permission)
        self.is_async = is_async(function)
        self.description = (inspect.getdoc(_source(function)) or "") if description is None else description
        try:
            self.signature = _resolved_signature(function)
            self.parameters = _schema.parameters(self.signature)
        except (TypeError, NameError) as problem:
            raise TypeError(f"tool {self.name}: {problem}") from problem
        self.defaults: dict[str, Any] = {}
        for key, parameter in self.signature.parameters.items():
            if parameter.default is not parameter.empty:
                with suppress(ValueError):
                    self.defaults.update(json.loads(freeze({key: parameter.default})))

    def judge(self, frozen: str) -> Judgement:
        """Works out the permission that a call needs. An exception from a permission function propagates."""
        declared = self._permission
        answer = declared({**self.defaults, **json.loads(frozen)}) if callable(declared) else declared
        judgement = answer if isinstance(answer, Judgement) else Judgement(answer)
        if judgement.permission not in PERMISSIONS:
            raise ValueError(f"{answer!r} is not one of {PERMISSIONS}")
        return judgement

    def keywords(self, frozen: str) -> dict[str, Any]:
        """Checks the arguments, and builds what the function is called with."""
        given = json.loads(frozen)
        # Frameworks spell defaults out, and `path: str = None` would otherwise refuse its own.
        unset = {name for name, default in self.defaults.items() if default is None}
        wanted = {name: value for name, value in given.items() if value is not None or name not in unset}
        built: dict[str, Any] = self.parameters.build(wanted, "")
        return built

    def copy_signature_to(self, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        """Makes a wrapper look like the tool. It gets no `__wrapped__`, which would be a way around it."""
        wrapper.__name__ = wrapper.__qualname__ = self.name
        wrapper.__doc__ = self.description
        wrapper.__dict__["__signature__"] = self.signature
        hints = {name: parameter.annotation for name, parameter in self.signature.parameters.items()}
        hints["return"] = self.signature.return_annotation
        wrapper.__annotations__ = {
            name: hint for name, hint in hints.items() if hint is not inspect.Signature.empty
        }
        return wrapper

    def by_name(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        names = [name for name, p in self.signature.parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(positional) > len(names):
            raise TypeError(f"{self.name}() takes at most {len(names)} positional arguments")
        return dict(**dict(zip(names, positional, strict=False)), **keywords)


def _source(function: Any) -> Any:
    """The function that carries a callable's annotations and docstring."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _resolved_signature(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    hints = typing.get_type_hints(_source(function), include_extras=True)
    # What a partial has fixed is not the model's to change.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = [
        parameter.replace(annotation=hints.get(name, parameter.annotation))
        for name, parameter in signature.parameters.items()
        if name not in fixed
    ]
    if fixed and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise TypeError("**keywords would let a caller replace what the partial has fixed")
    return signature.replace(parameters=parameters, return_annotation=hints.get("return", signature.empty))
