"""Parts that users choose by name. The built-in ones are registered as a plugin's are."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar, cast

from util.errors import UserError

T = TypeVar("T")
Entry = Callable[..., object]  # a class, or a function that makes the part
_OUR_PACKAGES = ("core", "environments")


def is_built_in(entry: Entry) -> bool:
    return entry.__module__.partition(".")[0] in _OUR_PACKAGES


class Part:
    """What any part may declare, beside a nested class `Options`."""

    kind: ClassVar[str | None] = None  # the one kind of environment that it works in; None is any
    defaults: ClassVar[Mapping[str, object]] = {}  # values of other options that go with it, unless flags say otherwise
    defaults_when: ClassVar[Mapping[tuple[str, object], Mapping[str, object]]] = {}  # more, if an option has a value


class Registry:
    """A name may stand for one entry in each kind of environment."""

    def __init__(self, noun: str, kind: str | None = None) -> None:
        self.noun, self.kind = noun, kind
        self.entries: dict[tuple[str, str | None], Entry] = {}
        self.base: type | None = None

    def holds(self, base: T) -> T:
        """A decorator for the class that every entry must extend."""
        self.base = cast(type, base)
        return base

    def check(self, name: str, entry: Entry) -> None:
        """Refuse an entry that would fail later, and less clearly."""
        if self.base and not (isinstance(entry, type) and issubclass(entry, self.base)):
            raise UserError(f"the {self.noun} {name!r} must extend {self.base.__module__}.{self.base.__name__}")
        if hasattr(entry, "Options") and not hasattr(entry.Options, "specs"):
            raise UserError(f"the class Options of the {self.noun} {name!r} must extend its base's Options")
        if missing := sorted(getattr(entry, "__abstractmethods__", ())):
            raise UserError(f"the {self.noun} {name!r} must define {', '.join(missing)}")

    def register(self, name: str) -> Callable[[T], T]:
        """A decorator. A later entry replaces an earlier one, but a built-in one never replaces a user's."""

        def add(entry: T) -> T:
            if not callable(entry):
                raise UserError(f"the {self.noun} {name!r} must be a class")
            self.check(name, entry)
            key = name, self.kind or getattr(entry, "kind", None)
            if key not in self.entries or not is_built_in(entry):
                self.entries[key] = entry
            return entry

        return add

    def of_kind(self, kind: str | None) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for (name, own), entry in self.entries.items():
            if (kind is None or own in (None, kind)) and (name not in found or not is_built_in(entry)):
                found[name] = entry
        return found

    def __getitem__(self, name: str) -> Entry:
        return self.entry(name, None)

    def entry(self, name: str, kind: str | None, flag: str | None = None) -> Entry:
        entries = self.of_kind(kind)
        if name not in entries:
            known = name in self.of_kind(None)
            fault = (
                f"the {self.noun} {name!r} is for another kind of environment"
                if known
                else f"there is no {self.noun} {name!r}"
            )
            cause = f"{fault}; choose from {', '.join(entries)}" + ("" if known else ", or add --plugin")
            raise UserError(f"--{flag}: {cause}" if flag else cause)
        return entries[name]

    def find(self, name: str, kind: str | None, base: Callable[..., T]) -> type[T]:
        """The entry, as the subclass of `base` that it was checked to be."""
        self.check(name, entry := self.entry(name, kind))
        return cast(type[T], entry)
