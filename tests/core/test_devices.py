"""Device placement without a GPU: on the `meta` device, whose tensors have no values."""

import pytest
import torch
from helpers import CPU
from torch.overrides import TorchFunctionMode

from core.options import KuaishouFit, KuaishouPlan, TaobaoFit, TaobaoPlan
from core.policy.actor import Decision
from core.policy.algorithms import Collection
from core.recipes import resolve
from core.rollout import rollout
from core.stages import PolicyStage, UserModelStage

META = torch.device("meta")
READS = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__")
BOTH = pytest.mark.parametrize("cls", [KuaishouPlan, TaobaoPlan])
pytestmark = pytest.mark.parametrize("recipe", ["tuned", "paper"])


class OnTheDevice(TorchFunctionMode):
    """Fails on an operation that mixes devices, or that is `forbidden` since it makes a GPU wait for the host."""

    def __init__(self, forbidden=READS):
        self.forbidden = forbidden

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        assert function.__name__ not in self.forbidden
        given = (*arguments, *(keywords or {}).values())
        flat = [each for group in given for each in (group if isinstance(group, list | tuple) else [group])]
        assert len({each.device for each in flat if torch.is_tensor(each) and each.ndim}) <= 1, function
        return function(*arguments, **(keywords or {}))


def stage_of(runs, cls, recipe):
    return PolicyStage(resolve(cls, {"out": str(runs), "max_turn": 3, "recipe": recipe}), CPU, None)


def gradient_devices(module):
    return {each.grad.device for each in module.parameters() if each.grad is not None}


@BOTH
def test_rollouts_stay_on_the_device(runs, cls, recipe, monkeypatch):
    stage = stage_of(runs, cls, recipe)
    task = type(stage.task)(stage.task.options, META)
    model = stage.model.to(META)
    if cls is KuaishouPlan:
        model.matrix = model.matrix.to(META)
        monkeypatch.setattr(model.effect, "summary", lambda: {"mean_exposure": 0})
    stage.actor.to(META)
    for world in (task.world(), task.world(reward=task.planning_reward(model, task.options))):
        with OnTheDevice():
            episodes = rollout(world, stage.planner.agent, world.draw_users(4))
        assert episodes.reward.device == META and episodes.reward.shape == (4, 3)


@BOTH
def test_a_policys_gradient_stays_on_the_device(runs, cls, recipe):
    stage = stage_of(runs, cls, recipe)
    world, agent = stage.planner.world, stage.planner.agent
    collection = Collection(stage.actor, rollout(world, agent, world.draw_users(20)), agent.decisions)
    algorithm = stage.planner.algorithm
    algorithm._preprocess_batch(collection, collection, collection.sample(0)[1])
    collection.steps = Decision(*(each.to(META) for each in collection.steps))
    collection.targets = {name: each.to(META) for name, each in collection.targets.items()}
    for name in ("user", "action", "reward"):
        setattr(collection, name, getattr(collection, name).to(META))
    algorithm.to(META)
    with OnTheDevice(forbidden=()):  # episodes are grouped by lengths that are kept on the host
        batch = next(collection.split(20))
        gain = algorithm.policy(batch).dist.log_prob(batch.act) * batch.adv
        (gain + algorithm.critic(batch.obs)[:, 0]).sum().backward()
    assert gradient_devices(algorithm) == {META}


@pytest.mark.parametrize("cls", [KuaishouFit, TaobaoFit])
def test_a_user_models_gradient_stays_on_the_device(videos, shop, cls, recipe):
    options = resolve(cls, {"data": videos if cls is KuaishouFit else shop, "recipe": recipe})
    fitter = UserModelStage(options, CPU, None).fitter
    fitter.model.refresh(fitter.log, fitter.rows)
    batch = {name: column[:50].to(META) for name, column in fitter.rows.items()}
    model = fitter.model.to(META)
    with OnTheDevice():
        model.loss(batch).backward()
    assert gradient_devices(model) == {META}
