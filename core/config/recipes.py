"""Recipes: sets of option values over one code path. Each part's own defaults are those of `tuned` on a catalogue."""

from core.config.options import CatalogueFit, CataloguePlan, RunOptions, TaobaoFit, TaobaoPlan
from util.options import Values

TUNED: dict[type[RunOptions], Values] = {
    TaobaoFit: {"dnn": (256,), "lr_half_life": 150, "weight_decay": 0.1},
    CatalogueFit: {"lr": 0.005},
    TaobaoPlan: {
        "gamma": 0.85,
        "lr": 1.4e-3,
        "repeat_per_collect": 1,
        "dim_model": 27,
        "nhead": 3,
        "user_model_name": "MLP",
    },
    CataloguePlan: {"repeat_per_collect": 1},
}
# Its 6,960 rows take seconds at any pace, so nothing is gained by large steps.
TUNED_ON_COAT: dict[type[RunOptions], Values] = {
    CatalogueFit: {"lr": 0.002, "embedding_lr": 0.02, "lr_half_life": 500, "final_lr": 0},
}

_PAPER_FIT = {
    "objective": "squared", "dnn": (64, 64), "ensemble": 1, "init_std": 1e-4, "lr": 1e-3, "lr_half_life": 0,
    "weight_decay": 0, "validation": 0,
}  # fmt: skip
_PAPER_PLAN = {
    "head": "plain", "is_greedy": False, "gamma_exposure": 10, "lr": 1e-3, "lr_half_life": 0, "gamma": 0.95,
    "gae_lambda": 0.95, "epoch": 50, "repeat_per_collect": 2,
}  # fmt: skip
PAPER: dict[type[RunOptions], Values] = {
    TaobaoFit: {**_PAPER_FIT, "l2_reg_dnn": 0.01, "batch_size": 100, "epoch": 10, "tau": 0.01},
    CatalogueFit: {
        **_PAPER_FIT, "l2_reg_dnn": 0.1, "batch_size": 2048, "epoch": 3, "tau": 1000, "embedding_lr": 1e-3,
        "feature_dim": 16, "lambda_ab": 10, "bpr": 1, "temperature": 1, "keep_copies": True, "order_ties": True,
    },
    TaobaoPlan: {**_PAPER_PLAN, "tau": 10, "batch_size": 2048, "confidence": 0},
    CataloguePlan: {
        **_PAPER_PLAN, "tau": 100, "batch_size": 1024, "scale_interest": True, "keep_copies": True,
        "adapt": False, "encoder": "ids",
    },
}  # fmt: skip

# Flags of the authors' code that a script may not have, and what to do in their place.
ADVICE = {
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
