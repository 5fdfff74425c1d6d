"""A job is one call of the API. Its name comes from its options, data and code, so equal runs are shared."""

import functools
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from core.config.options import FitOptions, Machine, PlanOptions, RunOptions
from core.config.scripts import Script, script_of
from core.learners.base import UserModelChoice
from core.registry import DATASETS
from core.runs.saved import CPU
from core.study.code import code_version
from core.study.options import StudyOptions
from core.tasks import CatalogueTask, load_task
from environments.rules import COAT, KUAISHOU, TAOBAO
from environments.sources import Source
from util import flags
from util.errors import UserError
from util.files import digest
from util.options import Values
from util.plugins import PluginOptions, load_plugins, plugin_of
from util.registry import is_built_in
from util.runs import RunFolder

_NOT_IN_NAME = ("data", "out", "message", "resume", *Machine.specs)
_QUICK_EPOCHS = 4
_STATIC_TESTS = {KUAISHOU: {"exit_rule": "paper", "max_turn": 100}, TAOBAO: {"exit_rule": "paper", "max_turn": 50}}
_PAPER_MODEL_EPOCHS = {KUAISHOU: 20}


@dataclass(frozen=True)
class Job:
    """A run of `script`, or with `is_test` a test of the run that it `needs`."""

    folder: Path
    script: Script = field(compare=False)
    values: Values = field(compare=False)
    needs: "Job | None" = field(compare=False, default=None)
    is_test: bool = field(compare=False, default=False)

    @property
    def finished(self) -> bool:
        return RunFolder(self.folder).result.exists()

    @property
    def plugins(self) -> list[str]:
        return self.values.get("plugin", [])

    def command(self) -> str:
        words = [self.script.name]
        if self.is_test and self.needs:
            words = ["CIRS-evaluate.py", str(self.needs.folder), "--save", str(self.folder)]
        return shlex.join(["python3", *words, *flags.as_arguments(self.script.schema.all_specs(), self.values)])


@dataclass(frozen=True)
class Cell:
    """One seed of one row of a table."""

    experiment: str
    recipe: str
    env: str
    setting: Values
    method: str
    job: Job
    sweep: str | None = None  # the file that describes it
    varied: Values = field(default_factory=dict)  # what tells it from the sweep's other rows
    table: Values = field(default_factory=dict)  # the sweep's `metrics` and `reference`


class Jobs:
    """Makes the jobs of a study. Reading the data here finds its faults before any run starts, and fills the cache."""

    def __init__(self, study: StudyOptions) -> None:
        self.study, self.runs = study, Path(study.out).resolve() / "runs"
        self.sources: dict[Source, None] = {}  # those in use, in order
        self.max_epoch = study.max_epoch or (_QUICK_EPOCHS if study.quick else None)
        self.code_version = functools.cache(code_version)
        self._facts = functools.cache(self._read)

    def load_plugins(self, values: Values) -> list[str]:
        """The study's own, and those that `values` name."""
        named = PluginOptions(plugin=values.get("plugin", ())).plugin
        return [plugin.path for plugin in load_plugins([*self.study.plugin, *named])]

    @staticmethod
    def _read(*settings: tuple[str, object]) -> tuple[Source, bool]:
        values = dict(settings)
        task = load_task(script_of(values["env"], FitOptions.stage).resolve(values), CPU)
        return task.source, not isinstance(task, CatalogueTask) or task.data.log.has_times

    @staticmethod
    def _reader_values(env: str, values: Values) -> Values:
        """Those of `values` that the data set's own reader declares."""
        declared = getattr(DATASETS.of_kind(None).get(env), "Options", None)
        return {
            name: spec.checked(name, values[name])
            for name, spec in getattr(declared, "specs", {}).items()
            if name in values
        }

    def data(self, env: str, values: Values) -> tuple[Source, bool]:
        """The data of a run, and whether its log can show overexposure."""
        own = {TAOBAO: self.study.taobao_data, COAT: self.study.coat_data}.get(env, self.study.kuaishou_data)
        settings = {"env": env, "data": values.get("data") or own or self.study.data, "max_turn": 1}
        if env != TAOBAO:
            settings |= {"force_length": 0, **self._reader_values(env, values)}
        return self._facts(*settings.items())

    def _name(self, options: RunOptions, source: Source) -> str:
        identity = {name: value for name, value in sorted(options.plain().items()) if name not in _NOT_IN_NAME}
        checksum = digest([identity, source.fingerprint, self.code_version(options.plugin)])
        return f"{options.recipe}-seed{options.seed}-{checksum[:10]}"

    def training(self, script: Script, values: Values, needs: Job | None = None) -> Job:
        plugins = self.load_plugins(values)
        composed = script.compose(values)
        if homeless := [
            each for each in composed.parts if each.flag and not (is_built_in(each.entry) or plugin_of(each.entry))
        ]:
            raise UserError(
                f"runs are made in other processes, so the {homeless[0]} must be in a file named by `plugin`"
            )
        source, has_times = self.data(values["env"], values)
        self.sources[source] = None
        values = {**values, "data": source.path, **({"plugin": plugins} if plugins else {})}
        if script.own.stage == FitOptions.stage and not has_times and "tau" in composed.cls.specs:
            values["tau"] = 0  # it would change nothing, so CIRS and its ablation share a model
        if needs:
            values["read_message"] = needs.folder.name
        if self.max_epoch and script.resolve(values).epoch > self.max_epoch:
            values["epoch"] = self.max_epoch
        options = script.resolve(values)
        message, checked = self._name(options, source), options.plain()
        values = {name: checked[name] for name in values}
        values |= {"out": str(self.runs), "message": message, "threads": 1, "resume": True}
        return Job(RunFolder.named(self.runs, options.env, options.method, message).path, script, values, needs)

    def user_model(self, env: str, values: Values) -> Job:
        """Tested as the paper tests its static baselines, so that the same run serves as one."""
        shared: Values = {"env": env, **_STATIC_TESTS.get(env, {})}
        if values["recipe"] == "paper" and env in _PAPER_MODEL_EPOCHS:
            shared["epoch"] = _PAPER_MODEL_EPOCHS[env]
        return self.training(script_of(env, FitOptions.stage), {**shared, **values})

    def policy(self, env: str, values: Values, model_values: Values) -> Job:
        script, values = script_of(env, PlanOptions.stage), {**values, "env": env}
        options = script.resolve(values)
        if not isinstance(options, UserModelChoice):
            return self.training(script, values)
        inherited: Values = {
            name: values[name] for name in ("recipe", "seed", "data", "plugin", "keep_copies") if name in values
        }
        inherited |= {**self._reader_values(env, values), "user_model_name": options.user_model_name}
        model = self.user_model(env, {**inherited, **model_values})
        plugins = list(dict.fromkeys([*model.plugins, *self.load_plugins(values)]))
        named = {"user_model_name": model.values["user_model_name"], **({"plugin": plugins} if plugins else {})}
        return self.training(script, values | named, model)

    def retest(self, model: Job, changes: Values) -> Job:
        """A test of a finished run under other settings."""
        folder = self.runs / "tests" / f"{model.folder.name}-{digest(sorted(changes.items()))[:10]}"
        return Job(
            folder,
            model.script,
            {**changes, **{name: model.values[name] for name in ("data", "plugin") if name in model.values}},
            model,
            is_test=True,
        )
