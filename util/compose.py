"""From a script's own options and the parts that they choose, to one flat set of options."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from util.errors import UserError
from util.options import Options, Spec, Values, joined, shown
from util.registry import Entry, Registry

_DEPTH = 4  # of parts that choose parts: data set, named method, learner, head


class Choice(NamedTuple):
    """One part, and the option that chooses it. There is none for a registry that is always used whole."""

    flag: str | None
    registry: Registry
    name: str
    entry: Entry

    @property
    def options(self) -> type[Options]:
        return getattr(self.entry, "Options", Options)

    def __str__(self) -> str:
        return f"{self.registry.noun} {self.name}"


class Composed(NamedTuple):
    cls: type[Options]  # the options that the script and the chosen parts read
    values: Values  # all that was set, which may be more
    parts: list[Choice]

    def build(self) -> Options:
        return self.cls(**{name: value for name, value in self.values.items() if name in self.cls.specs})


def implied(specs: Mapping[str, Spec], values: Mapping[str, object]) -> Values:
    """The defaults that some options' values give to other options."""
    found: Values = {}
    for name, value in values.items():
        if name in specs and (implies := specs[name].implies):
            found |= implies(specs[name].checked(name, value))
    return found


@dataclass(frozen=True)
class Schema:
    """The options of one script in one kind of environment."""

    own: type[Options]
    kind: str
    always: Sequence[Registry] = ()

    def _walk(self, names: Callable[[str, Spec], Iterable[str]]) -> list[Choice]:
        """The parts that the script's own options name, then those that these parts' options name, and so on."""
        parts = [Choice(None, each, *entry) for each in self.always for entry in each.of_kind(self.kind).items()]
        waiting, seen = [self.own], set()
        while waiting:
            for flag, spec in waiting.pop(0).specs.items():
                if spec.registry and flag not in seen:
                    seen.add(flag)
                    for name in names(flag, spec):
                        parts.append(Choice(flag, spec.registry, name, spec.registry.entry(name, self.kind, flag)))
                        waiting.append(parts[-1].options)
        return parts

    def all_parts(self) -> list[Choice]:
        return self._walk(lambda _, spec: spec.registry.of_kind(self.kind) if spec.registry else ())

    def all_specs(self) -> dict[str, Spec]:
        specs = dict(self.own.specs)
        for part in self.all_parts():
            specs |= part.options.specs
        return specs | self.own.specs

    def _chosen(self, values: Values) -> list[Choice]:
        return self._walk(lambda flag, spec: spec.names(spec.checked(flag, values.get(flag, spec.default))))

    def compose(self, defaults: Mapping[str, object], given: Mapping[str, object]) -> Composed:
        """Later ones win: an option's own default, `defaults`, a chosen part's, what a value implies, and `given`."""
        values = {**defaults, **given}
        for _ in range(_DEPTH):  # a part's defaults may choose other parts
            parts, values = self._chosen(values), dict(defaults)
            for part in reversed(parts):  # so that a part's defaults outrank those of the parts that it brings in
                values |= getattr(part.entry, "defaults", {})
                for (name, value), more in getattr(part.entry, "defaults_when", {}).items():
                    values |= more if {**defaults, **given}.get(name) == value else {}
            values |= given
        cls = joined(self.own, *(part.options for part in parts))
        return Composed(cls, values | implied(cls.specs, values) | dict(given), parts)

    def refuse_unread(self, composed: Composed, names: Iterable[str]) -> None:
        """Refuse an option that none of the chosen parts declares, and say which part does."""
        for name in names:
            if name in composed.cls.specs:
                continue
            if readers := [part for part in self.all_parts() if name in part.options.specs]:
                flag = readers[0].flag
                cause = "here"
                if flag in composed.cls.specs:
                    cause = f"with --{flag} {shown(composed.values.get(flag, composed.cls.specs[flag].default))}"
                raise UserError(f"--{name} has no effect {cause}; it is read by the {', '.join(map(str, readers))}")
            near = difflib.get_close_matches(name, self.all_specs(), 1)
            raise UserError(f"--{name} is not an option here" + (f"; did you mean --{near[0]}?" if near else ""))
