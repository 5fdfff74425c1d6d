"""Every built-in part trains, saves, reopens and resumes exactly, and the check notices one that does not."""

import contextlib
import random

import pytest
import torch
from helpers import write_coat

from core import api
from core.evaluation.metrics import Metric
from core.learners.base import Learner
from core.learners.on_policy import OnPolicyLearner
from core.planning import search
from core.policy.trackers import Tracker
from core.registry import CATALOGUE, EXIT_RULES, LEARNERS, METRICS, REGISTRIES, TRACKERS, WEIGHTS
from core.runs.contract import BrokenContract
from environments.exits import ExitRule
from environments.rules import COAT, KUAISHOU, TAOBAO
from util.errors import UserError


def parts():
    """An entry that fits both kinds of environment is tried in the catalogue. A run computes all metrics at once."""
    for registry in REGISTRIES:
        entries = [("CV", CATALOGUE), ("CTR", WEIGHTS)] if registry is METRICS else registry.entries
        for name, kind in entries:
            yield pytest.param(registry, name, kind, id=f"{registry.noun}-{name}-{kind}")


@pytest.mark.parametrize(("registry", "name", "kind"), list(parts()))
def test_built_in_parts(registry, name, kind, videos, shop, monkeypatch, tmp_path):
    monkeypatch.setattr(search, "_STEPS", 4)  # Taobao's yardsticks are tested elsewhere
    env, data = (TAOBAO, shop) if kind == WEIGHTS else (KUAISHOU, videos)
    if name == COAT:
        env, data = COAT, tmp_path / "coat"
        write_coat(data)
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


@pytest.mark.parametrize("fault", [None, "changes the rule's state", "touches rows that go on", "keeps old state"])
def test_a_rule_that_mishandles_its_state_is_noticed(videos, fault):
    @EXIT_RULES.register("counting")
    class Counting(ExitRule):
        def begin(self, world, rows):
            if rows is None or fault == "touches rows that go on":
                self.turns = torch.zeros(len(world.user))
            elif fault != "keeps old state":
                self.turns[rows] = 0

        def record(self, world, action, reward):
            self.turns += 1

        def leaves(self, world, candidates):
            self.turns += fault == "changes the rule's state"
            return (self.turns >= 5).unsqueeze(1).expand(-1, candidates.shape[1])

    with pytest.raises(BrokenContract, match=fault) if fault else contextlib.nullcontext():
        api.check_part(EXIT_RULES, "counting", data=videos)


@pytest.mark.parametrize(
    ("registry", "name", "base", "body", "message"),
    [
        (LEARNERS, "a", torch.nn.Module, {}, "must extend core.learners.base.Learner"),
        (LEARNERS, "a", Learner, {}, "must define build_policy"),
        (LEARNERS, "a", OnPolicyLearner, {"Options": type("Options", (), {})}, "must extend its base's Options"),
        (LEARNERS, "a", OnPolicyLearner, {}, "must define `losses`"),
        (LEARNERS, "a", OnPolicyLearner, {"losses": lambda _, batch: {"x": batch.log_prob}}, "loss x must be a tensor"),
        (LEARNERS, "a", OnPolicyLearner, {"defaults": {"lrr": 1}}, "lrr, which is no option"),
        (EXIT_RULES, "a", ExitRule, {"leaves": lambda _, world, __: world.turn > 3}, "must give booleans"),
        (METRICS, "R_tra", Metric, {"__call__": lambda *_: 0}, "already a column"),
        (METRICS, "a", Metric, {"__call__": lambda *_: {"MCD": 0}}, "already a column"),
        (METRICS, "a", Metric, {"__call__": lambda _, episodes: episodes.length}, "must give one number"),
    ],
)
def test_a_newcomers_mistakes_are_named(videos, registry, name, base, body, message):
    with pytest.raises(UserError, match=message):
        registry.register(name)(type("Mine", (base,), {**body, "__module__": __name__}))
        api.check_part(registry, name, data=videos)
