"""Parts that users choose by name. A plugin, or a notebook, adds to them as the built-in ones do."""

from environments.rules import CATALOGUE, DATASETS, EXIT_RULES, WEIGHTS
from util.options import Options, option
from util.registry import Part, Registry

__all__ = [
    "CATALOGUE", "DATASETS", "EXIT_RULES", "HEADS", "KUAISHOU_MODELS", "LEARNERS", "METHODS", "METRICS", "REGISTRIES",
    "REWARD_TERMS", "TAOBAO_MODELS", "TRACKERS", "WEIGHTS", "Options", "Part", "option",
]  # fmt: skip

TAOBAO_MODELS = Registry("Taobao user model", WEIGHTS)
KUAISHOU_MODELS = Registry("catalogue user model", CATALOGUE)  # for KuaishouEnv and every other catalogue
USER_MODELS = {WEIGHTS: TAOBAO_MODELS, CATALOGUE: KUAISHOU_MODELS}
PLANNING_REWARDS = Registry("reward")  # one for each kind of environment
REWARD_TERMS = Registry("reward term")
TRACKERS = Registry("tracker")
HEADS = Registry("head")
LEARNERS = Registry("learner")
METHODS = Registry("named method")
METRICS = Registry("metric")

REGISTRIES = (
    TAOBAO_MODELS, KUAISHOU_MODELS, REWARD_TERMS, TRACKERS, HEADS, LEARNERS, METHODS, EXIT_RULES, METRICS, DATASETS,
)  # fmt: skip
