"""Parts that users choose by name. A plugin, or a notebook, adds to them as the built-in ones do."""

from environments.rules import CATALOGUE, DATASETS, EXIT_RULES, WEIGHTS
from util.errors import UserError
from util.options import Options, option
from util.registry import Entry, Part, Registry, is_built_in

__all__ = [
    "CATALOGUE", "DATASETS", "EXIT_RULES", "HEADS", "KUAISHOU_MODELS", "LEARNERS", "METHODS", "METRICS", "REGISTRIES",
    "REWARD_TERMS", "TAOBAO_MODELS", "TRACKERS", "WEIGHTS", "Options", "Part", "option",
]  # fmt: skip

BUILT_IN_COLUMNS = (
    "method", "protocol", "data", "R_tra", "len_tra", "ctr", "CTR", "CV", "MCD", "repeat_rate", "diversity", "novelty",
    "exposure_gini", "tag_entropy",
)  # fmt: skip


class _Metrics(Registry):
    def check(self, name: str, entry: Entry) -> None:
        super().check(name, entry)
        if name in BUILT_IN_COLUMNS and not is_built_in(entry):
            raise UserError(f"{name} is already a column of every table; give your metric another name")


TAOBAO_MODELS = Registry("Taobao user model", WEIGHTS)
KUAISHOU_MODELS = Registry("catalogue user model", CATALOGUE)  # for KuaishouEnv and every other catalogue
USER_MODELS = {WEIGHTS: TAOBAO_MODELS, CATALOGUE: KUAISHOU_MODELS}
PLANNING_REWARDS = Registry("reward")  # one for each kind of environment
REWARD_TERMS = Registry("reward term")
TRACKERS = Registry("tracker")
HEADS = Registry("head")
LEARNERS = Registry("learner")
METHODS = Registry("named method")
METRICS = _Metrics("metric")

REGISTRIES = (
    TAOBAO_MODELS, KUAISHOU_MODELS, REWARD_TERMS, TRACKERS, HEADS, LEARNERS, METHODS, EXIT_RULES, METRICS, DATASETS,
)  # fmt: skip
