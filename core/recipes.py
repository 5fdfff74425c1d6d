"""Recipes and named methods: sets of option values over one code path. Explicit flags override them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from core.options import Fit, KuaishouFit, KuaishouPlan, Plan, Run, TaobaoFit, TaobaoPlan
from util.errors import UserError
from util.flags import shown, specs

R = TypeVar("R", bound=Run)
Values = dict[str, Any]

_PAPER_FIT = {
    "objective": "squared", "dnn": (64, 64), "ensemble": 1, "init_std": 1e-4, "lr": 1e-3, "lr_half_life": 0,
    "weight_decay": 0, "validation": 0,
}  # fmt: skip
_PAPER_PLAN = {
    "head": "plain", "is_greedy": False, "gamma_exposure": 10, "lr": 1e-3, "lr_half_life": 0, "gamma": 0.95,
    "gae_lambda": 0.95, "epoch": 50, "repeat_per_collect": 2,
}  # fmt: skip
PAPER: dict[type, Values] = {
    TaobaoFit: {**_PAPER_FIT, "l2_reg_dnn": 0.01, "batch_size": 100, "epoch": 10, "tau": 0.01},
    KuaishouFit: {
        **_PAPER_FIT, "l2_reg_dnn": 0.1, "batch_size": 2048, "epoch": 3, "tau": 1000, "embedding_lr": 1e-3,
        "feature_dim": 16, "lambda_ab": 10, "bpr": 1, "temperature": 1,
    },
    TaobaoPlan: {**_PAPER_PLAN, "tau": 10, "batch_size": 2048, "caution": 0},
    KuaishouPlan: {**_PAPER_PLAN, "tau": 100, "batch_size": 1024, "scale_interest": True},
}  # fmt: skip

_SUCCESSOR = {"user_model_name": "DeepFM-Gaussian", "algorithm": "a2c", "tau": 0}
_STATIC = {"tau": 0}
METHODS: dict[type[Run], dict[str, Values]] = {
    TaobaoFit: {
        "MLP-policy": {**_STATIC, "dnn": (256, 256), "ensemble": 1, "lr": 1e-3},
        "Supervised": {**_STATIC, "dnn": (128, 256), "ensemble": 1, "lr": 1e-3},
    },
    KuaishouFit: {"IPS": _STATIC, "PD": _STATIC, "DICE": _STATIC, "DeepFM-Gaussian": {"ensemble": 5}},
    TaobaoPlan: {
        "DDPG": {
            "algorithm": "ddpg", "online": True, "hidden_sizes": (128, 128), "batch_size": 256, "gamma": 0.7,
            "lr": 1e-3, "lr_half_life": 0, "repeat_per_collect": 2,
        },
    },
    KuaishouPlan: {
        "DORL": {**_SUCCESSOR, "reward_terms": ("variance=0.05", "entropy=5")},
        "MOPO": {**_SUCCESSOR, "reward_terms": ("variance=0.05",)},
        "MBPO": _SUCCESSOR,
    },
}  # fmt: skip

REFUSED = {
    "buffer_size": "each update uses one whole collection; set --episode_per_collect",
    "training_num": "all episodes of a collection run as one batch; set --episode_per_collect",
    "render": "CIRS-evaluate.py RUN --user ID shows a session",
    "save_interval": "a checkpoint is written every epoch; --is_save keeps each epoch's weights",
    "entity_dim": "Kuaishou's user model has one embedding width, --feature_dim",
    "feature_dim": "only Kuaishou's user model has embeddings; elsewhere set --dnn or --dim_model",
    "lambda_ab": "only Kuaishou's user model has alpha and beta",
    **dict.fromkeys(
        ("is_softmax", "not_softmax", "is_ucb", "no_ucb"), "only Kuaishou's static policies choose among scored videos"
    ),
}

_MAY_CHANGE = ("resume", "epoch", "out", "data", "cuda", "cpu", "threads", "plugin")
_PPO_ONLY = ("eps_clip", "dual_clip", "value_clip", "norm_adv", "recompute_adv")
_WITH_CRITIC = (*_PPO_ONLY, "vf_coef", "ent_coef", "gae_lambda", "max_grad_norm")
_PLANNING = ("version", "tau", "gamma_exposure", "reward_terms", "r_decay", "scale_interest", "pessimism", "caution")
_SEQUENCE = ("tracker", "dim_model", "nhead", "dim_state", "head", "is_greedy", "rew_norm")
_UNUSED = {"ppo": (), "a2c": _PPO_ONLY, "reinforce": _WITH_CRITIC, "ddpg": (*_WITH_CRITIC, *_SEQUENCE)}


def implied_choice(given: Mapping[str, Any]) -> Values:
    """Epsilon-greedy and UCB take the best video, unless a softmax is asked for as well."""
    return {"is_softmax": False} if given.get("epsilon") or given.get("is_ucb") else {}


def _refuse_unused(options: Plan, given: Mapping[str, Any]) -> None:
    if options.algorithm == "ddpg" and not options.online:
        raise UserError("DDPG trains in the simulator itself: add --online, or use --model_name DDPG")
    for name in given:
        if name in _UNUSED[options.algorithm]:
            raise UserError(f"--{name} has no effect with --algorithm {options.algorithm}")
        if options.online and name in _PLANNING:
            raise UserError(f"--{name} shapes the planning reward, which --online does not use")


def resolve(cls: type[R], given: Mapping[str, Any]) -> R:
    """Options from the defaults, then the recipe, then the named method, then what was given."""
    method = given.get("user_model_name" if issubclass(cls, Fit) else "model_name", "")
    for other, methods in METHODS.items():
        for name in methods:
            if name.casefold() == method.casefold() and method not in METHODS[cls]:
                raise UserError(f"{method} would only be a label here; the method is {name}, of {other.script()}")
    values = {
        **(PAPER[cls] if given.get("recipe") == "paper" else {}),
        **METHODS[cls].get(method, {}),
        **(implied_choice(given) if "is_softmax" in specs(cls) else {}),
        **({"repeat_per_collect": 2} if given.get("recompute_adv") else {}),
        **given,
    }
    options = cls(**values)
    if isinstance(options, Plan):
        _refuse_unused(options, given)
    return options


def resumed(options: R, given: Mapping[str, Any], config: Mapping[str, Any], epochs_done: int) -> R:
    """The options of the run that `config` describes. Only its length and where it runs may be given anew."""
    if config["stage"] != options.stage:
        raise UserError(f"--resume: the run of this name was made by the {config['stage']} script")
    earlier, now = config["options"], options.plain()
    for name in given:
        if name not in _MAY_CHANGE and now[name] != earlier[name]:
            raise UserError(f"--resume cannot change --{name} from {shown(earlier[name])} to {shown(now[name])}")
    if given.get("epoch", epochs_done) < epochs_done:
        raise UserError(f"--resume cannot go back to --epoch {options.epoch}: the run has done {epochs_done}")
    return type(options)(**{**earlier, **({"cpu": False} if "cuda" in given else {}), **given, "out": options.out})
