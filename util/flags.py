"""Typed, self-checking option classes, and the command line that they define. Free of torch, so `--help` is quick."""

import argparse
import dataclasses
import math
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeVar

from util.errors import UserError

T = TypeVar("T")
AUTO = "auto"


@dataclass(frozen=True)
class Spec:
    """All that is known of one option. `above` is an exclusive lower bound; `off` names a switch's opposite."""

    help: str
    choices: Sequence[Any] | None = None
    low: float | None = None
    above: float | None = None
    high: float | None = None
    off: str | None = None
    positional: bool = False
    kind: type = str
    many: bool = False
    optional: bool = False
    default: Any = None

    def fault(self, value: Any) -> str | None:
        """What `value` should have been, or None if it is acceptable."""
        if self.choices is not None and value not in self.choices:
            return "one of " + ", ".join(map(str, self.choices))
        if self.kind not in (int, float):
            return None
        if not math.isfinite(value) or (self.kind is int and value != int(value)):
            return "a whole number" if self.kind is int else "a finite number"
        if self.low is not None and value < self.low:
            return f"at least {self.low:,}"
        if self.above is not None and value <= self.above:
            return f"above {self.above:,}"
        if self.high is not None and value > self.high:
            return f"at most {self.high:,}"
        return None


def option(default: T, help: str, **limits: Any) -> T:
    """Declare a field of an `Options` class. A subclass may give the field a bare new default."""
    return dataclasses.field(default=default, metadata={"spec": Spec(help, **limits)})


def specs(cls: type) -> dict[str, Spec]:
    """The options of a class by name, in the order in which they were declared."""
    found = {}
    for field in dataclasses.fields(cls):
        declared = (getattr(base, "__dataclass_fields__", {}).get(field.name) for base in cls.__mro__)
        spec = next(each.metadata["spec"] for each in declared if each and each.metadata)
        kind: Any = field.type
        if optional := isinstance(kind, types.UnionType):
            kind = typing.get_args(kind)[0]
        if many := typing.get_origin(kind) is tuple:
            kind = typing.get_args(kind)[0]
        found[field.name] = dataclasses.replace(spec, kind=kind, many=many, optional=optional, default=field.default)
    return found


@dataclass(kw_only=True)
class Options:
    """Base of option classes: values are checked on construction, whether they come from flags or from Python."""

    def __post_init__(self) -> None:
        for name, spec in specs(type(self)).items():
            value = getattr(self, name)
            if value is None and spec.optional:
                continue
            if spec.many:
                setattr(self, name, tuple(value))
            for each in value if spec.many else [value]:
                if fault := spec.fault(each):
                    raise UserError(f"{'' if spec.positional else '--'}{name} must be {fault}, not {each}")

    def plain(self) -> dict[str, Any]:
        """The values as JSON gives them back."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    def changed(self, **values: Any) -> Self:
        return dataclasses.replace(self, **values)


def shown(value: Any) -> str:
    """A value as one would type it."""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return AUTO if value is None else str(value) or "none"


def as_arguments(cls: type, values: Mapping[str, Any]) -> list[str]:
    """The command-line arguments that `parse` turns back into `values`."""
    arguments: list[str] = []
    for name, value in values.items():
        spec = specs(cls)[name]
        if spec.kind is bool:
            arguments += [f"--{name}"] if value else [f"--{spec.off}"] if spec.off else []
        elif spec.many:
            arguments += [*([] if spec.positional else [f"--{name}"]), *map(str, value)]
        else:
            text = AUTO if value is None else str(value)
            arguments += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return arguments


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")


def _add(parser: argparse.ArgumentParser, name: str, spec: Spec) -> None:
    text = spec.help.replace("%", "%%")
    if spec.kind is bool:
        parser.add_argument(f"--{name}", action="store_true", help=f"{text} (default: {shown(spec.default)})")
        if spec.off:
            parser.add_argument(f"--{spec.off}", dest=name, action="store_false", help=f"the opposite of --{name}")
        return

    def convert(word: str) -> Any:
        return None if spec.optional and word == AUTO else spec.kind(word)

    convert.__name__ = spec.kind.__name__  # argparse names the type in its message
    metavar = "{" + ",".join(map(str, spec.choices)) + "}" if spec.choices else None
    count: dict[str, Any] = {"nargs": "+"} if spec.many else {}
    if spec.positional:
        parser.add_argument(name, type=convert, metavar=metavar, help=text, **count)
    else:
        parser.add_argument(
            f"--{name}", type=convert, metavar=metavar, help=f"{text} (default: {shown(spec.default)})", **count
        )


def parse(
    cls: type, arguments: Sequence[str], *, prog: str, about: str, refused: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The options of `cls` that `arguments` set. `refused` maps flags that do not exist to what to do instead."""
    parser = _Parser(
        prog, f"{prog} [options]", about, "In flags, - and _ are interchangeable.",
        allow_abbrev=False, argument_default=argparse.SUPPRESS,
    )  # fmt: skip
    for name, spec in specs(cls).items():
        _add(parser, name, spec)
    known = {flag for name, spec in specs(cls).items() for flag in (name, spec.off)}
    words = []
    for word in arguments:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name = name.replace("-", "_")
            if refused and name in refused and name not in known:
                raise UserError(f"--{name} does not apply here: {refused[name]}")
            word = f"--{name}{equals}{value}"
        words.append(word)
    return vars(parser.parse_args(words))
