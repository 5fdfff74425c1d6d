"""The settings that all environments have. They are both the scripts' flags and `gymnasium.make`'s keywords."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import gymnasium

from util.compose import Schema
from util.options import Options, option
from util.plugins import load_plugins
from util.registry import Registry

T = TypeVar("T")
TAOBAO = "VirtualTB-v0"
KUAISHOU = "KuaishouEnv-v0"
COAT = "CoatEnv-v0"
CATALOGUE, WEIGHTS = "catalogue", "weights"  # the kinds of environment: an action is an item, or Taobao's 27 weights
MAX_TURNS = 1000


def register_catalogue(env: str) -> None:
    if env not in gymnasium.registry:
        views = "environments.catalogue.gym"
        gymnasium.register(
            env, f"{views}:CatalogueEnv", vector_entry_point=f"{views}:CatalogueVectorEnv", kwargs={"env": env}
        )


class _Datasets(Registry):
    def register(self, name: str) -> Callable[[T], T]:
        """The name becomes an environment's id, for Gymnasium too."""
        register_catalogue(name)
        return super().register(name)


DATASETS = _Datasets("catalogue data set", CATALOGUE)
EXIT_RULES = Registry("exit rule")


class Rules(Options):
    env: str = option("", "the environment's id")
    data: str | None = option(
        None,
        "folder that holds the data, or `demo`; auto is the data of the run that is read, else data/ or environments/,"
        " else the synthetic demo",
        at_test=True,
    )
    exit_rule: str = option(
        "bubble", "when users leave; paper is what the published runs did", registry=EXIT_RULES, at_test=True
    )
    max_turn: int = option(30, "the longest episode", low=1, high=MAX_TURNS, at_test=True)


class TaobaoRules(Rules):
    env: str = option(TAOBAO, "the environment's id", choices=(TAOBAO,))
    max_turn = 50


class CatalogueRules(Rules):
    env: str = option(KUAISHOU, "the environment's id", registry=DATASETS)
    satiation: bool = option(
        False, "apply the demo's planted overexposure to the true rewards", off="no_satiation", at_test=True
    )


def resolve_rules(cls: type[T], given: Mapping[str, object]) -> T:
    """The settings of an environment that is used by itself, with those of its exit rule and data set."""
    assert issubclass(cls, Rules)
    given = dict(given)
    load_plugins(given.pop("plugin", ()))
    schema = Schema(cls, CATALOGUE if issubclass(cls, CatalogueRules) else WEIGHTS)
    composed = schema.compose({}, given)
    schema.refuse_unread(composed, given)
    rules = composed.build()
    assert isinstance(rules, cls)
    return rules
