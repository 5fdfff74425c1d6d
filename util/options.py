"""Classes of typed options, whose values are checked alike whether they come from flags, a file or Python."""

import dataclasses
import functools
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from util.errors import UserError
from util.registry import Registry

if typing.TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
AUTO = "auto"  # how None is typed
Values = dict[str, Any]  # by the option's name; each value's type is in its `Spec`
_FLOAT32 = (1e-30, 1e30)  # the sizes of number that survive arithmetic in single precision
_PLAIN_WORDS = {
    "Input should be": "must be", "less than or equal to": "at most", "greater than or equal to": "at least",
    "greater than": "above", "a valid integer": "a whole number", "a valid number": "a number",
    "a valid boolean": "True or False", "a valid string": "text",
}  # fmt: skip


@dataclass(frozen=True)
class Spec:
    """All that is known of one option. Everything down to `names` is a keyword of `option`."""

    default: object
    help: str
    choices: tuple[str | int, ...] | None = None
    low: float | None = None
    above: float | None = None  # an exclusive lower bound
    high: float | None = None
    least: float = _FLOAT32[0]  # the smallest size of a number other than 0
    off: str | None = None  # the name of a switch's opposite
    positional: bool = False
    at_test: bool = False  # a test of a saved run may change it
    implies: Callable[[Any], Mapping[str, object]] | None = None  # from its value to other options' defaults
    idle: Callable[[Any], object] | None = None  # from all options to the reason why it has no effect, if any
    registry: Registry | None = None  # its value chooses parts of this registry, whose options join the others
    names: Callable[[Any], Iterable[str]] = lambda value: [value]  # from its value to those parts' names
    type: "type" = str
    many: bool = False
    optional: bool = False

    def checked(self, name: str, value: object) -> object:
        if self.optional and (value is None or (isinstance(value, str) and value == AUTO)):
            return None
        if not self.many:
            return self._one(name, value)
        several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        values = tuple(self._one(name, each) for each in (value if several else [value]))  # type: ignore[attr-defined]
        if self.default and not values:
            raise UserError(f"--{name} needs at least one value")
        return values

    def _one(self, name: str, value: object) -> object:
        from pydantic import ValidationError  # slow to import, and `--help` does not need it

        flag = name if self.positional else f"--{name}"
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif getattr(value, "shape", None) == ():  # one of NumPy's numbers
            value = value.item()  # type: ignore[attr-defined]
        try:
            _validator(self.type, self.choices, self.low, self.above, self.high).validate_python(value, strict=True)
        except ValidationError as error:
            fault = error.errors()[0]["msg"]
            for theirs, ours in _PLAIN_WORDS.items():
                fault = fault.replace(theirs, ours)
            raise UserError(f"{flag} {fault}, not {value!r}") from None
        if self.type is not float:
            return value
        number = float(typing.cast(float, value))
        if number and not self.least <= abs(number) <= _FLOAT32[1]:
            raise UserError(f"{flag} {number:g} is too {'large' if abs(number) > 1 else 'small'} to compute with")
        return number


@functools.cache
def _validator(
    kind: type, choices: tuple[str | int, ...] | None, low: float | None, above: float | None, high: float | None
) -> "TypeAdapter[object]":
    from pydantic import Field, TypeAdapter

    limits = Field(ge=low, gt=above, le=high, allow_inf_nan=False if kind is float else None)
    annotation: Any = Literal[choices] if choices else Annotated[kind, limits]
    return TypeAdapter(annotation)


def option(default: T, help: str, **details: Any) -> T:
    """Declare an option in a subclass of `Options`. `details` are fields of `Spec`."""
    return typing.cast(T, Spec(default, help, **details))


def _typed(spec: Spec, annotation: Any) -> Spec:
    if optional := typing.get_origin(annotation) in (types.UnionType, typing.Union):
        annotation = typing.get_args(annotation)[0]
    if many := typing.get_origin(annotation) in (tuple, list):
        annotation = typing.get_args(annotation)[0]
    if annotation not in (bool, int, float, str):
        raise UserError("an option is a bool, int, float or str, a tuple of one of them, or one of them or None")
    return dataclasses.replace(spec, type=annotation, many=many, optional=optional)


class Options:
    """A subclass declares options with `option`, and may give an inherited one a bare new default."""

    specs: ClassVar[dict[str, Spec]] = {}  # in the order of their declaration

    def __init_subclass__(cls) -> None:
        cls.specs = {}
        for base in reversed(cls.__mro__):
            for name, value in vars(base).items():
                if isinstance(value, Spec) and base is cls:
                    annotation = typing.get_type_hints(cls).get(name, type(value.default))
                    cls.specs[name] = _typed(value, annotation)
                elif isinstance(value, Spec):
                    cls.specs[name] = base.specs[name]  # type: ignore[attr-defined]
                elif name in cls.specs:
                    cls.specs[name] = dataclasses.replace(cls.specs[name], default=value)

    def __init__(self, **values: object) -> None:
        if unknown := [name for name in values if name not in self.specs]:
            raise UserError(f"there is no option --{unknown[0]}")
        for name, spec in self.specs.items():
            setattr(self, name, spec.checked(name, values.get(name, spec.default)))
        for base in reversed(type(self).__mro__):
            if "check" in vars(base):
                vars(base)["check"](self)

    def check(self) -> None:
        """Raise `UserError` for values that do not go together. Every base's `check` is called, without `super`."""

    def plain(self) -> Values:
        """The values as JSON gives them back."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    def changed(self, **values: object) -> Self:
        return type(self)(**{**vars(self), **values})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Options({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __reduce__(self) -> tuple[object, ...]:
        """A joined class has no name to be pickled by."""
        return _rebuilt, (vars(type(self)).get("_joined", (type(self),)), vars(self))


def _rebuilt(classes: Sequence[type[Options]], values: Values) -> Options:
    return joined(*classes)(**values)


def joined(*classes: type[Options]) -> type[Options]:
    """One flat class with the options of all."""
    leaves = [cls for cls in dict.fromkeys(classes) if not any(cls in other.__mro__[1:] for other in classes)]
    if len(leaves) == 1:
        return leaves[0]
    result = type("Options", tuple(reversed(leaves)), {"_joined": classes})
    for name in result.specs:  # type: ignore[attr-defined]
        owners = [base for base in result.__mro__ if isinstance(vars(base).get(name), Spec)]
        if strangers := [owner for owner in owners if not issubclass(owners[0], owner)]:
            first, second = owners[0].__qualname__, strangers[0].__qualname__
            raise UserError(f"both {first} and {second} declare --{name}; rename one, or let one inherit the other")
    return result


def shown(value: object) -> str:
    """A value as one would type it."""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return AUTO if value is None else str(value) or "none"
