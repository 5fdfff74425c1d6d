"""The value learners as named methods. Like the published ones, they know nothing of who the user is."""

from typing import ClassVar

from core.baselines.successors import MBPO
from core.learners.base import Method
from core.registry import CATALOGUE, METHODS

_PLANNED = {name: MBPO.defaults[name] for name in ("user_model_name", "new_users", "tau", "shift_interest")}


@METHODS.register("DQN")
class DQN(MBPO):
    defaults: ClassVar = {**_PLANNED, "algorithm": "dqn"}


@METHODS.register("C51")
class C51(MBPO):
    defaults: ClassVar = {**_PLANNED, "algorithm": "c51"}


@METHODS.register("BCQ")
class BCQ(Method):
    kind = CATALOGUE
    defaults: ClassVar = {"algorithm": "bcq"}


@METHODS.register("CQL")
class CQL(Method):
    kind = CATALOGUE
    defaults: ClassVar = {"algorithm": "cql"}


@METHODS.register("CRR")
class CRR(Method):
    kind = CATALOGUE
    defaults: ClassVar = {"algorithm": "crr"}


@METHODS.register("SQN")
class SQN(Method):
    kind = CATALOGUE
    defaults: ClassVar = {"algorithm": "sqn"}
