"""All that differs between Taobao and Kuaishou, gathered in one object each."""

import core.baselines  # noqa: F401  (registers the baselines' user models and reward terms)
from core.tasks.base import Task
from core.tasks.kuaishou import KuaishouTask
from core.tasks.taobao import TaobaoTask
from environments.rules import KUAISHOU, TAOBAO

__all__ = ["TASKS", "KuaishouTask", "TaobaoTask", "Task"]

TASKS: dict[str, type[Task]] = {TAOBAO: TaobaoTask, KUAISHOU: KuaishouTask}
