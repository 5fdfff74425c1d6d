"""How well a user model fits the true environment. It is reported, and never steers training."""

import numpy as np
import torch
from torch import Tensor

from core.baselines.imitation import Imitator
from core.tasks import CatalogueTask, TaobaoTask, Task
from core.user_model.base import UserModel
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments.catalogue.world import in_blocks
from environments.VirtualTaobao.demo import roll_log
from util.files import Stored

TAOBAO_ROWS = 20_000


def _errors(predicted: Tensor, actual: Tensor) -> Stored:
    """Mean squared and absolute error over the entries that were observed."""
    totals = torch.zeros(3, dtype=torch.float64)
    for ours, theirs in zip(*(in_blocks(each, each[0].numel()) for each in (predicted, actual)), strict=True):
        miss = (ours.cpu() - theirs).abs_()
        totals += torch.stack((miss.square().nansum(), miss.nansum(), miss.numel() - miss.isnan().count_nonzero()))
    return {"mse": float(totals[0] / totals[2]), "mae": float(totals[1] / totals[2])}


def _in_catalogue(task: CatalogueTask, model: VideoModel) -> Stored:
    effect, planted = model.effect.summary(), task.data.planted
    result = {"fit": {**_errors(model.matrix, torch.from_numpy(task.data.matrix)), "effect": effect}}
    if model.evidence:
        result["fit"]["evidence"] = {**model.evidence._asdict(), "found": model.evidence.found}
    if planted and planted.strength and "tau" in effect and model.options.is_ab:
        result["planted"] = {name: np.round(np.float64(value), 4).tolist() for name, value in vars(planted).items()}
        for name in ("alpha", "beta"):
            fitted = getattr(model.effect, name).cpu().numpy()
            correlation = np.corrcoef(fitted, getattr(planted, name))[0, 1] if np.ptp(fitted) else 0
            effect[f"{name}_correlation"] = float(correlation)
    return result


def _on_taobao(task: TaobaoTask, model: UserModel) -> Stored:
    """On fresh pages of the simulator, with uniform actions. For an imitator, of its action against the log's."""
    log = (
        task.data.log
        if isinstance(model, Imitator)
        else roll_log(task.data.simulator, TAOBAO_ROWS, seed=2**40, at_once=256)
    )
    observation, action = model.columns(observation=log.observation, action=log.action).values()
    if isinstance(model, Imitator):
        return {"fit": _errors(model.action(observation[:TAOBAO_ROWS]), action[:TAOBAO_ROWS].cpu())}
    assert isinstance(model, ClickModel)
    return {"fit": _errors(model.interest(observation, action), torch.from_numpy(log.clicks))}


def fit_quality(task: Task, model: UserModel) -> Stored:
    """The entries `fit` and `planted` of `result.json`."""
    if isinstance(task, TaobaoTask):
        return _on_taobao(task, model)
    assert isinstance(task, CatalogueTask) and isinstance(model, VideoModel)
    return _in_catalogue(task, model)
