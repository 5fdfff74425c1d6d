"""Runs are reproducible, blind to the evaluation's rewards, and cannot be lost."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, KUAISHOU_FIT, KUAISHOU_PLAN, ROOT, TAOBAO_FIT, TAOBAO_PLAN, same_weights, train, weights_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from core import api
from core.runs import commands
from core.runs.saved import SavedRun
from util.errors import UserError
from util.runs import RunFolder

SHORT = {"max_turn": 12, "step_per_epoch": 600, "test_num": 10}


@pytest.fixture
def out(runs, tmp_path):
    return str(shutil.copytree(runs, tmp_path / "out"))


def given_for(cls, out, videos, shop, **more):
    data = {"data": videos if cls is KUAISHOU_FIT else shop, "max_turn": 12, "num_trajectory": 10}
    return {"out": out, **(data if cls in (KUAISHOU_FIT, TAOBAO_FIT) else SHORT), **more}


def test_what_a_run_writes(runs):
    folder = RunFolder(runs / "KuaishouEnv-v0" / "CIRS" / "CIRS")
    result, episodes = json.loads(folder.result.read_text()), np.load(folder.episodes)
    assert result["data"]["synthetic"] and list(result["test"]) == ["FB", "NX_0", "NX_10"]
    assert result["timing"]["train_steps"] >= 6000 and folder.read_config()["options"]["max_turn"] == 12
    matrix = pd.read_csv(f"{result['data']['path']}/small_matrix.csv").set_index(["user_id", "video_id"]).watch_ratio
    assert sorted(episodes["NX_0_user"]) == sorted(set(matrix.index.get_level_values(0)))
    sessions = zip(episodes["NX_0_user"], episodes["NX_0_action"], episodes["NX_0_length"], strict=True)
    totals = [sum(min(matrix.get((user, video), 0), 5) for video in shown[:length]) for user, shown, length in sessions]
    assert np.mean(totals) == pytest.approx(result["test"]["NX_0"]["R_tra"]) and (episodes["NX_10_length"] == 10).all()
    board = EventAccumulator(str(folder.path)).Reload().Scalars("test/FB/R_tra")
    assert [event.value for event in board] == pytest.approx(
        [each["test"]["FB"]["R_tra"] for each in folder.read_records()]
    )
    assert folder.curves.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("cls", "more"),
    [
        (KUAISHOU_FIT, {}),
        (KUAISHOU_FIT, {"recipe": "paper"}),
        (TAOBAO_FIT, {}),
        (KUAISHOU_PLAN, {}),
        (KUAISHOU_PLAN, {"algorithm": "reinforce"}),
        (TAOBAO_PLAN, {}),
        (TAOBAO_PLAN, {"model_name": "DDPG", "episode_per_collect": 20, "step_per_epoch": 50}),
    ],
)
def test_an_extended_run_equals_an_unbroken_one(out, videos, shop, cls, more):
    given = given_for(cls, out, videos, shop, **more)
    if "DDPG" in more.values():
        given["data"] = shop
    whole, expected = train(cls, {**given, "message": "whole", "epoch": 4})
    part, _ = train(cls, {**given, "message": "parts", "epoch": 2})
    assert not same_weights(whole, part)
    part, result = train(cls, {**given, "message": "parts", "epoch": 4, "resume": True})
    assert same_weights(whole, part) and result["test"] == expected["test"]
    assert [each["test"] for each in part.read_records()] == [each["test"] for each in whole.read_records()]


def test_another_seed_gives_another_policy(out):
    first, second = (
        train(KUAISHOU_PLAN, {"out": out, **SHORT, "epoch": 1, "seed": seed, "message": str(seed)})[0]
        for seed in (1, 2)
    )
    assert not same_weights(first, second)


@pytest.mark.parametrize(("fit", "plan"), [(KUAISHOU_FIT, KUAISHOU_PLAN), (TAOBAO_FIT, TAOBAO_PLAN)])
def test_evaluation_rewards_do_not_reach_the_weights(tmp_path, videos, shop, fit, plan):
    original = videos if fit is KUAISHOU_FIT else shop
    changed = shutil.copytree(original, tmp_path / "changed")
    if fit is KUAISHOU_FIT:
        matrix = pd.read_csv(changed / "small_matrix.csv")
        matrix.assign(watch_ratio=matrix.watch_ratio.to_numpy()[::-1]).to_csv(changed / "small_matrix.csv", index=False)
    else:
        weights = torch.load(changed / "action_model.pt")
        torch.save({**weights, "0.weight": -weights["0.weight"]}, changed / "action_model.pt")
    trained = []
    for place, data in enumerate((original, str(changed))):
        out = str(tmp_path / str(place))
        train(fit, given_for(fit, out, data, data, epoch=2))
        trained.append(train(plan, {"out": out, **SHORT, "epoch": 2}))
    assert same_weights(trained[0][0], trained[1][0]) and trained[0][1]["test"] != trained[1][1]["test"]


@pytest.mark.parametrize(("cls", "how"), [(KUAISHOU_PLAN, signal.SIGKILL), (KUAISHOU_FIT, signal.SIGINT)])
def test_resume_after_a_signal(out, videos, cls, how):
    given = given_for(cls, out, videos, None, epoch=12, seed=5)
    flags = [word for name, value in given.items() for word in (f"--{name}", str(value))]
    folder = RunFolder.named(out, "KuaishouEnv-v0", "CIRS" if cls is KUAISHOU_PLAN else "DeepFM", "cut")
    command = [sys.executable, ROOT / cls.name, *flags, "--message", "cut"]
    # A job in the background inherits an ignored Ctrl-C.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while not folder.read_records() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(how)
    assert process.returncode != 0 and not folder.result.exists()
    with folder.metrics.open("a") as file:
        file.write('{"epoch": 9')
    _, result = train(cls, {"out": out, "message": "cut", "resume": True})
    whole, expected = train(cls, {**given, "message": "whole"})
    assert same_weights(folder, whole) and result["test"] == expected["test"]
    assert [each["epoch"] for each in folder.read_records()] == list(range(1, expected["epochs"] + 1))


@pytest.mark.parametrize("writes", [0, 1, 4, 5, 7])
def test_resume_after_a_full_disk(out, monkeypatch, writes):
    given, left = {"out": out, **SHORT, "epoch": 2, "message": "cut"}, iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        train(KUAISHOU_PLAN, given)
    folder, _ = train(KUAISHOU_PLAN, {**given, "resume": True})
    assert (
        same_weights(folder, train(KUAISHOU_PLAN, {**given, "message": "whole"})[0]) and len(folder.read_records()) == 2
    )


def test_resume_refuses_changes(out):
    for change, message in (
        ({"lr": 0.5}, "cannot change --lr"),
        ({"epoch": 1}, "cannot go back"),
        ({"data": "demo"}, "other data"),
    ):
        with pytest.raises(UserError, match=message):
            train(KUAISHOU_PLAN, {"out": out, "resume": True, **change})
    for cls, resume in ((KUAISHOU_PLAN, False), (KUAISHOU_FIT, True)):
        with pytest.raises(UserError, match="other data"):
            train(cls, {"out": out, "data": "demo", "resume": resume})
    assert [path.name for path in RunFolder.named(out, "KuaishouEnv-v0", "CIRS").path.glob("[!.]*")] == ["CIRS"]


def test_a_message_used_again_destroys_nothing(out, runs, videos):
    folder, _ = train(KUAISHOU_FIT, given_for(KUAISHOU_FIT, out, videos, None, epoch=1, seed=9))
    (aside,) = folder.path.parent.glob("UserModel1@*")
    assert same_weights(aside, runs / "KuaishouEnv-v0" / "DeepFM" / "UserModel1") and not same_weights(aside, folder)
    policy, _ = train(KUAISHOU_PLAN, {"out": out, "resume": True, "epoch": 3})
    kept = SavedRun(policy).model.state_dict()
    assert all(torch.equal(kept[name], value) for name, value in weights_of(aside).items())


def test_one_writer_at_a_time(out, script):
    with RunFolder.named(out, "KuaishouEnv-v0", "CIRS", "CIRS").locked():
        assert "another process" in script("CIRS-RL-kuaishou.py", "--out", out, fails=True).stderr


def test_divergence_keeps_the_last_good_checkpoint(out, videos):
    given = given_for(KUAISHOU_FIT, out, videos, None, recipe="paper", lr=1e30, message="wild")
    with pytest.raises(UserError, match="stopped being finite in epoch 1"):
        train(KUAISHOU_FIT, given)
    assert all(value.isfinite().all() for value in weights_of(f"{out}/KuaishouEnv-v0/DeepFM/wild").values())


def test_no_pickle_is_run_and_later_formats_are_refused(out, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = RunFolder.named(out, "KuaishouEnv-v0", "CIRS", "CIRS")
    folder.checkpoint.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="more than tensors"):
        SavedRun(folder)
    assert not (tmp_path / "ran").exists()
    folder.config.write_text(json.dumps({**folder.read_config(), "format_version": 99}))
    with pytest.raises(UserError, match="later release"):
        SavedRun(folder)


def test_an_unfinished_run_is_neither_scored_nor_served_nor_planned_against(out, videos, monkeypatch):
    given = given_for(KUAISHOU_FIT, out, videos, None, epoch=3, message="cut")
    folder, real = RunFolder.named(out, "KuaishouEnv-v0", "DeepFM", "cut"), RunFolder.append_record

    def stop(self, record):
        real(self, record)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "append_record", stop)
        train(KUAISHOU_FIT, given)
    for use in (api.evaluate, api.load, api.plan):
        with pytest.raises(UserError, match=r"unfinished, after 1 of 3 epochs.*--resume --epoch 1"):
            use(folder.path)
    train(KUAISHOU_FIT, {**given, "resume": True, "epoch": 1})
    assert len(api.evaluate(folder.path))


def test_a_config_that_cannot_be_followed_names_the_cause(out, tmp_path, videos):
    folder = RunFolder.named(out, "KuaishouEnv-v0", "CIRS", "CIRS")
    config = folder.read_config()
    folder.config.write_text(json.dumps({**config, "options": {**config["options"], "colour": 1}}))
    with pytest.raises(UserError, match=r"config.json: there is no option colour"):
        api.evaluate(folder.path)
    folder.config.write_text(json.dumps(config).replace(videos, str(tmp_path / "gone")))
    with pytest.raises(UserError, match=r"no longer in .*gone; say where it is now with --data"):
        api.evaluate(folder.path)
    assert len(api.evaluate(folder.path, data=videos))


def test_resuming_checks_flags_against_the_runs_own_parts(out):
    given = {"out": out, **SHORT, "message": "narrow", "epoch": 1}
    train(KUAISHOU_PLAN, {**given, "dim_model": 6, "nhead": 3, "recompute_adv": 1, "repeat_per_collect": 3})
    folder, _ = train(KUAISHOU_PLAN, {**given, "resume": True, "epoch": 2, "nhead": 3, "recompute_adv": 1})
    assert folder.read_config()["options"]["repeat_per_collect"] == 3 and len(folder.read_records()) == 2


def test_a_run_is_tested_on_the_kind_of_device_that_made_it(out, monkeypatch, capsys):
    folder, asked = RunFolder.named(out, "KuaishouEnv-v0", "CIRS", "CIRS"), []
    folder.config.write_text(json.dumps({**folder.read_config(), "device": "cuda:1"}))
    api.evaluate(folder.path, protocol="FB")
    assert "was tested on a GPU" in capsys.readouterr().err
    monkeypatch.setattr(commands, "choose_device", lambda cuda, **_: asked.append(cuda) or CPU)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for flags in ({}, {"cuda": 0}, {"cpu": True}):
        commands.open_for_test(folder.path, flags)
    assert asked == [1, 0, None]
