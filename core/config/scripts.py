"""The training scripts, and how what they are given becomes their options."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from core.config.options import CatalogueFit, CataloguePlan, RunOptions, TaobaoFit, TaobaoPlan, kind_of
from core.config.recipes import PAPER, TUNED, TUNED_ON_COAT
from core.registry import METHODS, METRICS, USER_MODELS
from environments.rules import COAT, KUAISHOU, TAOBAO
from util.compose import Choice, Composed, Schema, implied
from util.errors import UserError, notice
from util.options import Spec, Values

Given = Mapping[str, object]  # the options that a user set, by flags, keywords or a sweep


@dataclass(frozen=True)
class Script:
    name: str
    own: type[RunOptions]
    env: str  # unless `--env` names another of its kind

    @property
    def kind(self) -> str:
        return kind_of(self.env)

    @property
    def schema(self) -> Schema:
        return Schema(self.own, self.kind, always=[METRICS])

    def test_specs(self) -> dict[str, Spec]:
        """The options that a test of a saved run may change: some of the run's, and all of exit rules and metrics."""
        specs = {name: spec for name, spec in self.schema.all_specs().items() if spec.at_test}
        for part in self.schema.all_parts():
            if part.flag == "exit_rule" or part.registry is METRICS:
                specs |= {name: spec for name, spec in part.options.specs.items() if name not in self.own.specs}
        return specs

    def compose(self, given: Given) -> Composed:
        """The parts and values that `given` leads to. Options that none of the parts reads are let through."""
        on_coat = TUNED_ON_COAT.get(self.own, {}) if given.get("env", self.env) == COAT else {}
        recipe = TUNED[self.own] | on_coat | (PAPER[self.own] if given.get("recipe") == "paper" else {})
        return self.schema.compose({"env": self.env, "recipe": "tuned", **recipe}, given)

    def resolve(self, given: Given, stored: Given | None = None) -> RunOptions:
        """The options of a new run, or those of a saved one with some changes."""
        values = dict(given) if stored is None else {**stored, **implied(self.schema.all_specs(), given), **given}
        if stored is None:
            self._refuse_mere_label(values.get("model_name"))
        composed = self.compose(values)
        self.schema.refuse_unread(composed, given)
        for part in composed.parts:
            _refuse_unknown_defaults(part)
        options = composed.build()
        assert isinstance(options, RunOptions)
        return options

    def _refuse_mere_label(self, label: object) -> None:
        """`--model_name` takes any text, so the name of a method in the wrong place would silently train CIRS."""
        for other in SCRIPTS.values():
            registry = METHODS if other.own.stage == "RL" else USER_MODELS[other.kind]
            for name, entry in registry.of_kind(other.kind).items():
                is_method = getattr(entry, "defaults", None) and name.casefold() == str(label).casefold()
                if is_method and label not in METHODS.of_kind(self.kind):
                    raise UserError(f"{label} would only be a label here; the method is {name}, of {other.name}")


SCRIPTS = {
    script.name: script
    for script in (
        Script("CIRS-UserModel-taobao.py", TaobaoFit, TAOBAO),
        Script("CIRS-UserModel-kuaishou.py", CatalogueFit, KUAISHOU),
        Script("CIRS-RL-taobao.py", TaobaoPlan, TAOBAO),
        Script("CIRS-RL-kuaishou.py", CataloguePlan, KUAISHOU),
        Script("CIRS-UserModel-coat.py", CatalogueFit, COAT),
        Script("CIRS-RL-coat.py", CataloguePlan, COAT),
    )
}


def every_option() -> dict[str, Spec]:
    return {name: spec for script in SCRIPTS.values() for name, spec in script.schema.all_specs().items()}


def _refuse_unknown_defaults(part: Choice) -> None:
    defaults = getattr(part.entry, "defaults", {})
    if defaults and (unknown := defaults.keys() - every_option().keys()):
        raise UserError(f"the defaults of the {part} name {unknown.pop()}, which is no option")


def script_of(env: object, stage: str) -> Script:
    fitting = [script for script in SCRIPTS.values() if (script.kind, script.own.stage) == (kind_of(env), stage)]
    return next((script for script in fitting if script.env == env), fitting[0])


def from_keywords(specs: Mapping[str, Spec], keywords: Given) -> Values:
    """Keywords are the flags, so `no_ab=True` is `is_ab=False`."""
    opposites = {spec.off: name for name, spec in specs.items() if spec.off}
    values: Values = {}
    for name, value in keywords.items():
        if name in opposites:
            values[opposites[name]] = not specs[opposites[name]].checked(name, value)
        else:
            values[name] = value
    return values


def warn_of_idle(options: RunOptions, given: Collection[str]) -> None:
    """Name the given options that are read, but that other values leave without effect."""
    for name in given:
        idle = options.specs[name].idle
        if idle and (reason := idle(options)):
            notice(f"--{name} has no effect: {reason}.")
