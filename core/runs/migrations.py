"""Bringing what an earlier release stored up to the current format. Files are migrated as they are read."""

import torch

from util.files import Stored
from util.runs import FORMAT_VERSION, RunFolder
from util.tensors import load_tensors

_ENCODER = {"user", "video", "action"}
_HEAD = {"logits", "weights", "mean", "log_noise"}
_HEADS_OWN = {"lag_weights": "lag_weights", "log_sharpness": "log_sharpness", "log_sd": "log_sd", "rota": "offsets"}


def _options_2(options: Stored) -> Stored:
    """Format 2 has switches for things that format 1 always did, or that `--objective` did."""
    added: Stored = {}
    if "force_length" in options:
        added["keep_copies"] = True
    if "feature_dim" in options:
        tuned = options["objective"] == "likelihood"
        added |= {
            "order_ties": True,
            "warm_up": 0,
            **dict.fromkeys(("variational", "pool_tags", "log_duration", "log_effect"), tuned),
        }
    if "scale_interest" in options:
        added |= {"shift_interest": False, "adapt": False, "encoder": "ids", "prior": "interest", "shortlist": 0}
        added |= {"lag_gain": 5, "lag_cubic": 0, "state_damping": 3}
    if "caution" in options:
        added |= {"confidence": 0, "noise": max(0.5, min(options["leave_threshold"], 3) / 5)}
    if options.get("repeat_per_collect") == 1:
        added["recompute_adv"] = 0  # it did nothing
    return options | added


def _policy_2(weights: Stored) -> Stored:
    """Format 1's actor was one module. Now it holds an encoder and a head."""

    def renamed(name: str) -> str:
        first = name.partition(".")[0]
        if first in _HEADS_OWN:
            return f"head.{_HEADS_OWN[first]}"
        return f"encoder.{name}" if first in _ENCODER else f"head.{name}" if first in _HEAD else name

    added = {"head.period": torch.tensor([len(weights["rota"])])} if "rota" in weights else {}
    added |= {"head.unit": torch.tensor(1.0)} if "lag_weights" in weights else {}
    return {renamed(name): value for name, value in weights.items()} | added


def _learner_2(trainer: Stored, policy: Stored) -> Stored:
    """Adam numbers parameters in order. A head's own came first, and now come before its layer and the critic."""
    critic = {name: value for name, value in trainer["algorithm"].items() if name.startswith("critic.")}
    (optimizer,) = trainer["algorithm"]["_optimizers"]
    count, own, after = len(optimizer["param_groups"][0]["params"]), len(policy.keys() & _HEADS_OWN), 2 + len(critic)
    order = [*range(own, count - after), *range(own), *range(count - after, count)]
    moments = {new: optimizer["state"][old] for new, old in enumerate(order) if old in optimizer["state"]}
    weights = {f"policy.{name}": value for name, value in _policy_2(policy).items()}
    return {"weights": weights | critic, "optimizers": [{**optimizer, "state": moments}], "returns": trainer["returns"]}


def _checkpoint_2(checkpoint: Stored) -> Stored:
    if model := checkpoint["user_model"]:
        model["options"] = _options_2(model["options"])
        # Format 1 kept one temperature for all protocols. A test of the run uses it unless it is told otherwise.
        temperature = model["weights"].pop("temperature", None)
        checkpoint["trainer"].get("weights", {}).pop("temperature", None)
        if temperature is not None and "policy" not in checkpoint and model["options"]["temperature"] is None:
            checkpoint["test_options"] = {"temperature": max(float(temperature), 1e-6)}
    if "returns" in checkpoint["trainer"]:  # a policy gradient
        checkpoint["trainer"] = _learner_2(checkpoint["trainer"], checkpoint["policy"])
        checkpoint["policy"] = _policy_2(checkpoint["policy"])
    return checkpoint


def _options_3(options: Stored) -> Stored:
    """What earlier formats always did, where a default, or a named method's, now says otherwise."""
    added: Stored = {}
    if "model_name" in options and "force_length" in options:
        added |= {"new_users": False, "window_size": None, "interest_weight": 1, "shortlist_sets": 0}
        added |= {"check_effect": False, "remember": False, "mask_shown": False, "embedding_std": 1e-4}
    return added | options


def read_config(folder: RunFolder) -> Stored:
    config = folder.read_config()
    if config["format_version"] == 1:
        plugins = [[path, None] for path in config["options"]["plugin"]]
        config |= {"options": _options_2(config["options"]), "device": "cpu", "plugins": plugins, "own_parts": None}
    if config["format_version"] <= 2:
        config["options"] = _options_3(config["options"])
    return config | {"format_version": FORMAT_VERSION}


def read_checkpoint(folder: RunFolder) -> Stored:
    checkpoint = load_tensors(folder.checkpoint)
    return _checkpoint_2(checkpoint) if checkpoint["format_version"] == 1 else checkpoint


def read_weights(folder: RunFolder, epoch: int) -> Stored:
    """A policy's weights of one epoch. The file names no format, but format 2's names are left as they are."""
    return _policy_2(load_tensors(folder.weights(epoch)))
