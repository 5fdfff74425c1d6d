"""A job is one plain script command. Its name comes from its options and data, so equal runs are shared."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from core.cli import evaluate
from core.options import Fit, Plan, Run
from core.recipes import resolve
from core.study.options import Study
from core.tasks import TASKS
from environments.KuaishouRec.data import load_kuaishou
from environments.rules import KUAISHOU, TAOBAO
from environments.sources import Source
from environments.VirtualTaobao.data import load_taobao
from util import flags
from util.files import digest
from util.runs import RunFolder

Values = Mapping[str, Any]
SCRIPTS: dict[str, type[Run]] = {
    cls.script(): cls for task in TASKS.values() for cls in (task.fit_options, task.plan_options)
}
_NOT_IN_NAME = ("data", "out", "message", "resume", "cuda", "cpu", "threads")
_QUICK_EPOCHS = 4
_STATIC_TURNS = {KUAISHOU: 100, TAOBAO: 50}
_PAPER_MODEL_EPOCHS = {KUAISHOU: 20, TAOBAO: 10}


@dataclass(frozen=True)
class Job:
    folder: Path
    script: str = field(compare=False)
    arguments: tuple[str, ...] = field(compare=False)
    needs: "Job | None" = field(compare=False, default=None)

    @property
    def finished(self) -> bool:
        return RunFolder(self.folder).result.exists()


@dataclass(frozen=True)
class Cell:
    """One seed of one row of a table."""

    experiment: str
    recipe: str
    env: str
    setting: dict[str, Any]
    method: str
    job: Job


@functools.cache
def _facts(env: str, data: str | None) -> tuple[Source, bool]:
    if env == TAOBAO:
        return load_taobao(data).source, True
    loaded = load_kuaishou(data)
    return loaded.source, loaded.log.has_times


class Jobs:
    """Makes the jobs of a study. Reading the data here finds its faults before any run starts, and fills the cache."""

    def __init__(self, study: Study) -> None:
        self.study, self.runs = study, Path(study.out).resolve() / "runs"
        self.sources: dict[Source, None] = {}  # those in use, in order
        self.max_epoch = study.max_epoch or (_QUICK_EPOCHS if study.quick else None)

    def data(self, env: str, values: Values) -> tuple[Source, bool]:
        """The data of a run, and whether its log can show overexposure."""
        own = self.study.taobao_data if env == TAOBAO else self.study.kuaishou_data
        return _facts(env, values.get("data") or own or self.study.data)

    def training(self, cls: type[Run], values: Values, needs: Job | None = None) -> Job:
        source, has_times = self.data(cls.env, values)
        self.sources[source] = None
        values = {**values, "data": source.path}
        if issubclass(cls, Fit) and not has_times:  # tau would change nothing, so CIRS and its ablation share a model
            values["tau"] = 0
        if needs:
            values["read_message"] = needs.folder.name
        if "plugin" in values:
            values["plugin"] = [str(Path(path).resolve()) for path in values["plugin"]]
        if self.max_epoch and resolve(cls, values).epoch > self.max_epoch:
            values["epoch"] = self.max_epoch
        options = resolve(cls, values)
        kinds = {name: spec.kind for name, spec in flags.specs(cls).items()}
        identity = {
            name: float(value) if kinds[name] is float and value is not None else value
            for name, value in sorted(options.plain().items())
            if name not in _NOT_IN_NAME
        }
        message = f"{options.recipe}-seed{options.seed}-{digest([identity, source.fingerprint])[:10]}"
        values |= {"out": str(self.runs), "message": message, "threads": 1, "resume": True}
        folder = RunFolder.named(self.runs, *options.run_name[:2], message)
        return Job(folder.path, cls.script(), tuple(flags.as_arguments(cls, values)), needs)

    def user_model(self, env: str, values: Values) -> Job:
        """Tested as the paper tests its static baselines, so that the same run serves as one."""
        shared = {"exit_rule": "paper", "max_turn": _STATIC_TURNS[env]}
        if values["recipe"] == "paper":
            shared["epoch"] = _PAPER_MODEL_EPOCHS[env]
        return self.training(TASKS[env].fit_options, {**shared, **values})

    def policy(self, env: str, values: Values, model_values: Values) -> Job:
        cls = TASKS[env].plan_options
        options: Plan = resolve(cls, values)
        if options.algorithm == "ddpg":
            return self.training(cls, values)
        inherited = {name: values[name] for name in ("recipe", "seed", "data", "plugin") if name in values}
        model = self.user_model(env, {**inherited, "user_model_name": options.user_model_name, **model_values})
        return self.training(cls, {**values, "user_model_name": model.folder.parent.name}, model)

    def retest(self, env: str, model: Job, changes: Values) -> Job:
        """A test of a finished run under other settings."""
        folder = self.runs / "tests" / f"{model.folder.name}-{digest(sorted(changes.items()))[:10]}"
        values = {"run": [model.folder], **changes, "data": self.data(env, {})[0].path, "save": folder}
        return Job(folder, evaluate.SCRIPT, tuple(flags.as_arguments(evaluate.Evaluate, values)), model)
