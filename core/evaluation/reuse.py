"""Yardsticks' scores are kept in the cache, under all that they depend on, since many runs have the same."""

import json
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch

from core.config.options import PlanOptions, RunOptions
from core.config.scripts import script_of
from core.evaluation.metrics import Scores
from core.planning.reward import PlanningReward
from core.registry import CATALOGUE, METRICS, REGISTRIES
from core.tasks import Task
from util.cache import cached_arrays, fingerprint
from util.files import digest
from util.plugins import product_files
from util.registry import is_built_in

Table = dict[str, dict[str, Scores]]  # by yardstick and protocol
_CODE = digest(product_files())  # on import, because the files may be edited while this process runs the old code


def _contents(value: object) -> Iterator[object]:
    """Nested dictionaries, with each array as its checksum."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from (name, *_contents(each))
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield fingerprint([torch.as_tensor(value).cpu().numpy()])
    else:
        yield value


def _of_task(task: Task) -> dict[str, object]:
    values = vars(task.options)
    names = {"env", "exit_rule", "max_turn", "force_length", "satiation", "keep_copies", "seed"}
    for part in script_of(task.options.env, task.options.stage).compose(values).parts:
        if part.flag == "exit_rule" or part.registry is METRICS:
            names |= part.options.specs.keys() - RunOptions.specs.keys()
    planted = getattr(task.data, "planted", None)
    return {
        "machine": (_CODE, torch.__version__, task.device, torch.get_num_threads()),
        "data": {"source": (task.source.fingerprint, task.source.clicks), "planted": planted and vars(planted)},
        "protocols": task.protocols,
        "sample of CV_sample": task.options.kind == CATALOGUE and task.options.watched_episodes,
        "options": {name: values.get(name) for name in sorted(names)},
    }


def _of_reward(reward: PlanningReward) -> dict[str, object]:
    """Of its options, those of training are left out. Terms may read any, so with terms none is."""
    options = vars(reward.options)
    if not reward.terms:
        options = {name: options[name] for name in reward.Options.specs if name not in PlanOptions.specs}
    bonuses = getattr(reward, "bonuses", None)
    return {
        "model": reward.model.pack(),
        "options": options,
        "bonuses": bonuses and bonuses.state_dict(),
    }


def reused(task: Task, reward: PlanningReward | None, compute: Callable[[], Table]) -> Table:
    """Users' own parts may change from one minute to the next, so nothing is kept while there are any."""
    if not all(is_built_in(entry) for registry in REGISTRIES for entry in registry.entries.values()):
        return compute()
    key = _contents({"task": _of_task(task), "reward": reward and _of_reward(reward)})
    return json.loads(str(cached_arrays("yardsticks", key, lambda: {"json": np.array(json.dumps(compute()))})["json"]))
