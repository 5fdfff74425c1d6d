"""Every built-in part trains, saves, reopens and resumes exactly, and the check notices one that does not."""

import random

import pytest
import torch

from core import api
from core.baselines import search
from core.learners.on_policy import OnPolicyLearner
from core.policy.trackers import Tracker
from core.registry import CATALOGUE, LEARNERS, METRICS, REGISTRIES, TRACKERS, WEIGHTS
from core.runs.contract import BrokenContract
from environments.rules import KUAISHOU, TAOBAO


def parts():
    """An entry that fits both kinds of environment is tried in the catalogue. A run computes all metrics at once."""
    for registry in REGISTRIES:
        entries = [("CV", CATALOGUE), ("CTR", WEIGHTS)] if registry is METRICS else registry.entries
        for name, kind in entries:
            yield pytest.param(registry, name, kind, id=f"{registry.noun}-{name}-{kind}")


@pytest.mark.parametrize(("registry", "name", "kind"), list(parts()))
def test_built_in_parts(registry, name, kind, videos, shop, monkeypatch):
    monkeypatch.setattr(search, "_STEPS", 2)  # Taobao's yardsticks are tested elsewhere
    env, data = (TAOBAO, shop) if kind == WEIGHTS else (KUAISHOU, videos)
    assert api.check_part(registry, name, env, data=data, max_turn=3) is None


def test_state_that_is_not_saved_is_noticed(videos):
    @LEARNERS.register("forgetful")
    class Forgetful(OnPolicyLearner):
        updates = 0

        def losses(self, batch):
            self.updates += 1
            return {"policy_loss": -(batch.log_prob * (batch.returns - self.updates)).mean()}

    with pytest.raises(BrokenContract, match="stopped and resumed"):
        api.check_part(LEARNERS, "forgetful", data=videos)


def test_a_part_that_opens_differently_is_noticed(videos):
    @TRACKERS.register("moody")
    class Moody(Tracker):
        def __init__(self, options):
            super().__init__(options)
            self.mood = 1000 * torch.tensor([random.gauss() for _ in range(options.dim_model)])

        def forward(self, tokens):
            return tokens + self.mood

    with pytest.raises(BrokenContract, match="reopened"):
        api.check_part(TRACKERS, "moody", data=videos)
