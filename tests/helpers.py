from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from core import api
from core.config.scripts import SCRIPTS
from core.evaluation.metrics import AllMetrics
from core.evaluation.yardsticks import with_model, without_model
from core.planning.reward import planning_reward
from core.runs.stages import PolicyStage, open_user_model
from environments.catalogue.data import Catalogue, Log
from environments.rollout import Episodes
from environments.rules import resolve_rules
from util.runs import RunFolder
from util.tensors import load_tensors

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
TAOBAO_FIT, KUAISHOU_FIT, TAOBAO_PLAN, KUAISHOU_PLAN, COAT_FIT, COAT_PLAN = SCRIPTS.values()


def options_of(script, **given):
    return script.resolve(given)


def rules_of(cls, **given):
    return resolve_rules(cls, given)


def train(script, given):
    """The folder and the result of a run."""
    run = (api.fit if script.own.stage == "UserModel" else api.plan)(script.env, **given)
    return RunFolder(run.path), run.result


def stage_of(runs, script, **given):
    """A policy that is ready to train against one of the user models in `runs`."""
    options = script.resolve({"out": runs, "max_turn": 12, "step_per_epoch": 2500, **given})
    return PolicyStage(options, CPU, open_user_model(options, CPU))


def yardsticks(task, model):
    agents = without_model(task)
    return agents | with_model(task, planning_reward(task.options, model, task.log)) if model else agents


def metrics_of(catalogue, log, **given):
    return AllMetrics(KUAISHOU_PLAN.resolve(given), SimpleNamespace(catalogue=catalogue, log=log, seen=log))


def catalogue_of(tag_lists, users=3, env_videos=None, env_users=None):
    tags = np.zeros((len(tag_lists), 1 + max(map(max, tag_lists))), bool)
    for video, each in enumerate(tag_lists):
        tags[video, each] = True
    every_user, every_video = np.arange(users), np.arange(len(tags))
    return Catalogue(
        every_user, every_video, np.arange(tags.shape[1]), tags, np.linspace(3, 20, len(tags), dtype=np.float32),
        every_user if env_users is None else np.array(env_users),
        every_video if env_videos is None else np.array(env_videos),
    )  # fmt: skip


def golden_catalogue(stored):
    return catalogue_of(stored["tags_by_raw_id"], 7, stored["env_item_raw_ids"], stored["env_user_raw_ids"])


def random_tags(rng, videos, tags=6):
    return [rng.choice(tags, rng.integers(1, 4), replace=False).tolist() for _ in range(videos)]


def log_of(user, video, reward=None, time=None):
    reward = np.arange(len(user)) % 2 if reward is None else reward
    time = np.full(len(user), np.nan) if time is None else time
    return Log(np.array(user, np.int32), np.array(video, np.int32), np.array(reward, np.float32), np.array(time, float))


def step_through(world, user, actions):
    """The rewards and exits of one episode that goes on whatever happens."""
    world.reset(torch.as_tensor(user).unsqueeze(0))
    steps = [world.step(action.unsqueeze(0)) for action in torch.as_tensor(actions)]
    return [float(reward) for reward, _ in steps], [bool(left) for _, left in steps]


def episodes_of(users, action_lists, matrix):
    user, turns = torch.tensor(users), max(map(len, action_lists))
    action = torch.tensor([each + [0] * (turns - len(each)) for each in action_lists])
    played = torch.arange(turns) < torch.tensor([[len(each)] for each in action_lists])
    reward = matrix[user.unsqueeze(1), action] * played
    return Episodes(user, action, reward, played, ~played[:, -1], reward)


def weights_of(folder):
    checkpoint = load_tensors(RunFolder(Path(getattr(folder, "path", folder))).checkpoint)
    return checkpoint.get("policy") or checkpoint["user_model"]["weights"]


def same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def write_coat(folder):
    """Made-up data in Coat's files."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    truth = rng.integers(1, 6, (20, 40))
    np.savetxt(folder / "coat_pseudoGT_ratingM.ascii", truth, "%d")
    np.savetxt(folder / "train.ascii", truth * (rng.random(truth.shape) < 0.4), "%d")
    for kind, count, blocks in (("user", 20, ["gender"]), ("item", 40, ["jackettype", "color"])):
        np.savetxt(
            folder / f"{kind}_features.ascii", np.hstack([np.eye(6)[rng.integers(6, size=count)] for _ in blocks]), "%d"
        )
        (folder / f"{kind}_features_map.txt").write_text(
            "".join(f"{name}:{each}\n" for name in blocks for each in range(6))
        )
