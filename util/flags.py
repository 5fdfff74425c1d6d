"""Options as a command line."""

import argparse
import difflib
import functools
from collections.abc import Mapping, Sequence
from typing import NoReturn

from util.errors import UserError
from util.options import AUTO, Options, Spec, Values, shown

Specs = Mapping[str, Spec]


def as_arguments(specs: Specs, values: Values) -> list[str]:
    """The command-line arguments that `parse` turns back into `values`."""
    arguments: list[str] = []
    for name, value in values.items():
        spec = specs[name]
        if spec.type is bool:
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


def _converted(spec: Spec, word: str) -> object:
    """A word that is not what its option takes is passed on as it is, for the option's own check to refuse."""
    for kind in (spec.type, float) if spec.type in (int, float) else ():
        try:
            return kind(word)
        except ValueError:
            pass
    return None if spec.optional and word == AUTO else word


def _add(parser: argparse._ActionsContainer, name: str, spec: Spec) -> None:
    text = spec.help.replace("%", "%%") + ("" if spec.positional else f" (default: {shown(spec.default)})")
    if spec.type is bool:
        parser.add_argument(f"--{name}", action="store_true", help=text)
        if spec.off:
            parser.add_argument(f"--{spec.off}", dest=name, action="store_false", help=f"the opposite of --{name}")
        return
    parser.add_argument(
        name if spec.positional else f"--{name}",
        type=functools.partial(_converted, spec),
        nargs=("+" if spec.positional else "*") if spec.many else "?" if spec.positional and spec.optional else None,
        metavar="{" + ",".join(map(str, spec.choices)) + "}" if spec.choices else None,
        help=text,
    )


def _parser(groups: Mapping[str, Specs], prog: str = "", about: str = "") -> _Parser:
    parser = _Parser(
        prog, f"{prog} [options]", about, "In flags, - and _ are interchangeable.", add_help=False, allow_abbrev=False,
        argument_default=argparse.SUPPRESS, formatter_class=functools.partial(argparse.HelpFormatter, width=100),
    )  # fmt: skip
    for title, specs in groups.items():
        group = parser.add_argument_group(title.replace("%", "%%"))
        for name, spec in specs.items():
            _add(group, name, spec)
    return parser


def help_text(groups: Mapping[str, Specs], prog: str, about: str) -> str:
    return _parser(groups, prog, about).format_help()


def asks_for_help(arguments: Sequence[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def parse_known(specs: Specs, arguments: Sequence[str]) -> tuple[Values, list[str]]:
    """The options that `arguments` set, and the words that belong to none."""
    words = []
    for word in arguments:
        name, equals, value = word.removeprefix("--").partition("=")
        words.append(f"--{name.replace('-', '_')}{equals}{value}" if word.startswith("--") else word)
    values, unknown = _parser({"options": specs}).parse_known_args(words)
    return vars(values), unknown


def parse(specs: Specs, arguments: Sequence[str], advice: Mapping[str, str] | None = None) -> Values:
    """The options that `arguments` set. `advice` says what to do in place of some flags that do not exist."""
    values, unknown = parse_known(specs, arguments)
    for name in (word.removeprefix("--").partition("=")[0] for word in unknown):
        if advice and name in advice:
            raise UserError(f"--{name} does not apply here: {advice[name]}")
    if unknown:
        near = difflib.get_close_matches(unknown[0].removeprefix("--"), specs, 1) if unknown[0][:2] == "--" else []
        hint = f"did you mean --{near[0]}?" if near else "see --help"
        raise UserError(f"unrecognized arguments: {' '.join(unknown)} ({hint})")
    return values


def parse_or_help(cls: type[Options], arguments: Sequence[str], prog: str) -> Values:
    """For a command whose options are one class."""
    if asks_for_help(arguments):
        print(help_text({"options": cls.specs}, prog, cls.__doc__ or ""), end="")
        raise SystemExit
    return parse(cls.specs, arguments)
