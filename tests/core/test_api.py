"""Training from Python, and adding parts."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from core import api
from core.cli import evaluate, train
from core.evaluation.metrics import Metric
from core.policy.trackers import GRU, Tracker
from core.registry import EXIT_RULES, METRICS, TRACKERS, option
from environments.exits import ExitRule
from environments.rules import KUAISHOU, TAOBAO
from util.errors import UserError

SHORT = {"epoch": 1, "max_turn": 8, "step_per_epoch": 200, "episode_per_collect": 30}
HALVED = """
from core.registry import KUAISHOU_MODELS
from core.user_model.kuaishou import VideoModel

@KUAISHOU_MODELS.register("DeepFM")
class Halved(VideoModel):
    def link(self, outputs):
        return super().link(outputs) / 2
"""


@pytest.fixture
def model(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return api.Run(shutil.copytree(runs, tmp_path / "saved_models") / KUAISHOU / "DeepFM" / "UserModel1")


def test_fit_plan_and_evaluate(tmp_path, videos, capsys):
    torch.manual_seed(0)
    policy = api.plan(
        api.fit(KUAISHOU, data=Path(videos), epoch=np.int64(1), out=tmp_path, no_ab=True), batch_size=50, **SHORT
    )
    scores = api.evaluate(policy, max_turn=10)
    assert policy.path == tmp_path / KUAISHOU / "CIRS" / "CIRS" and not capsys.readouterr().out
    assert list(scores.columns[:4]) == ["method", "protocol", "R_tra", "len_tra"]
    assert scores.set_index(["method", "protocol"]).len_tra["Oracle", "NX_0"] == 10
    (epoch,) = policy.history.to_dict("records")
    assert min(epoch["kl"], epoch["entropy"], epoch["value_loss"], epoch["test/NX_0/R_tra"]) > 0
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(0))


def test_a_script_and_the_api_give_the_same_run(model):
    train.run("CIRS-RL-kuaishou.py", [f"--{name}={value}" for name, value in SHORT.items()])
    assert api.Run(f"saved_models/{KUAISHOU}/CIRS/CIRS").scores.equals(api.plan(model, **SHORT, message="b").scores)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"is_ab": "no"}, "--is_ab must be True or False, not 'no'"),
        ({"epoch": 1.5}, "whole number"),
        ({"epoch": True}, "whole number"),
        ({"lr": "0.1"}, "must be a number"),
        ({"hidden_sizes": "64"}, "whole number"),
        ({"epochs": 1}, "did you mean --epoch"),
        ({"plugin": "my.py"}, "--plugin my.py: there is no such file"),
        ({"tracker": "gru", "nhead": 2}, "read by the tracker transformer"),
        ({"read_message": "other"}, "another user model"),
        ({"env": TAOBAO}, "not the user model's environment"),
    ],
)
def test_keywords_are_checked_as_flags_are(model, flags, message):
    with pytest.raises(UserError, match=message):
        api.plan(model, **flags)


def test_a_run_object_follows_its_run_when_the_name_is_used_again(model, videos):
    newer = api.fit(KUAISHOU, data=videos, epoch=1, tau=0)
    assert model.path != newer.path and (model.options["tau"], newer.options["tau"]) == (None, 0)
    packed = torch.load(api.plan(model, **SHORT).path / "checkpoint.pt")["user_model"]
    assert packed["options"]["tau"] is None


def test_a_run_needs_the_plugin_that_made_it(tmp_path, videos, script):
    (tmp_path / "halved.py").write_text(HALVED)
    run = api.fit(KUAISHOU, data=videos, epoch=1, out=tmp_path / "saved_models", plugin=tmp_path / "halved.py")
    policy = api.plan(run, **SHORT)  # the plugin is loaded here, and the policy remembers it too
    for name, *arguments in (["CIRS-evaluate.py", policy.path], ["CIRS-RL-kuaishou.py"]):
        assert "halved.py; give it again with --plugin" in script(name, *arguments, fails=True).stderr


def test_a_plugin_may_move_or_be_edited_but_may_not_replace_a_runs_parts(model, videos, capsys):
    Path("halved.py").write_text(HALVED)
    run = api.fit(KUAISHOU, data=videos, epoch=1, message="halved", plugin="halved.py")
    with pytest.raises(UserError, match="built-in catalogue user model DeepFM, which is now replaced"):
        api.evaluate(model)
    assert api.evaluate(run, plugin=shutil.copy("halved.py", "renamed.py")).equals(run.scores)
    for name in ("halved.py", "renamed.py"):
        Path(name).write_text(HALVED + "# edited")
    api.load(run, plugins=["halved.py", "renamed.py"])
    assert "has been edited" in capsys.readouterr().err


def test_a_parts_options_become_flags_help_and_config(model, capsys):
    Path("scaled.py").write_text("""
from core.policy.trackers import Tracker
from core.registry import TRACKERS, option

@TRACKERS.register("scaled")
class Scaled(Tracker):
    class Options(Tracker.Options):
        factor: float = option(2.0, "what tokens are multiplied by", low=0)

    def __init__(self, options):
        super().__init__(options)
        self.factor = options.factor

    def forward(self, tokens):
        return self.factor * tokens
""")
    with pytest.raises(SystemExit):
        train.run("CIRS-RL-kuaishou.py", ["--plugin", "scaled.py", "--help"])
    assert "read by the tracker scaled: --factor FACTOR what tokens" in " ".join(capsys.readouterr().out.split())
    flags = ["--plugin", "scaled.py", "--factor", "3", *(f"--{name}={value}" for name, value in SHORT.items())]
    with pytest.raises(UserError, match="--factor has no effect with --tracker transformer"):
        train.run("CIRS-RL-kuaishou.py", flags)
    train.run("CIRS-RL-kuaishou.py", [*flags, "--tracker", "scaled"])
    options = json.loads(Path(f"saved_models/{KUAISHOU}/CIRS/CIRS/config.json").read_text())["options"]
    assert options["factor"] == 3 and "nhead" not in options


def test_two_parts_cannot_declare_one_option(model):
    @TRACKERS.register("clash")
    class Clash(GRU):
        class Options(Tracker.Options):
            eps_clip: float = option(1.0, "something else")

    with pytest.raises(UserError, match=r"both .* declare --eps_clip"):
        api.plan(model, tracker="clash")


def test_a_notebooks_part_is_needed_again_but_its_metric_is_not(model, capsys):
    @TRACKERS.register("gru")
    class Mine(GRU):
        pass

    @METRICS.register("early")
    class Early(Metric):
        class Options(Metric.Options):
            early_turns: int = option(2, "turns that count")

        def __call__(self, episodes):
            return episodes.played[:, : self.options.early_turns].sum(1).float().mean()

    policy = api.plan(model, **SHORT, tracker="gru")
    evaluate.run([str(policy.path), "--early_turns", "3", "--protocol", "NX_10"])
    header, first = capsys.readouterr().out.splitlines()[1:3]
    assert header.endswith("early") and first.endswith("3.000")
    del METRICS.entries["early", None]
    assert "early" not in api.evaluate(policy)
    TRACKERS.entries["gru", None] = GRU
    with pytest.raises(UserError, match="your own tracker gru"):
        api.evaluate(policy)


@pytest.mark.parametrize("env", [KUAISHOU, TAOBAO])
def test_a_plugins_exit_rule_is_obeyed_by_the_yardsticks(runs, videos, shop, env):
    @EXIT_RULES.register("picky")
    class Picky(ExitRule):
        def leaves(self, world, candidates):
            """Neither tags nor distances tell what these users want."""
            disliked = candidates % 3 > 0 if env == KUAISHOU else candidates[..., :2].amin(2) < 0
            return disliked.expand(len(world.user), -1)

    scores = api.evaluate(runs / env / "CIRS" / "CIRS", exit_rule="picky", protocol="FB").set_index("method").len_tra
    assert scores["Random"] < 2 and scores["Rule-aware greedy"] == scores["Myopic"] == scores["Oracle"] == 12
    environment = gymnasium.make(env, data=videos if env == KUAISHOU else shop, exit_rule="picky")
    environment.reset()
    assert environment.step(1 if env == KUAISHOU else -np.ones(27, "f"))[2]
