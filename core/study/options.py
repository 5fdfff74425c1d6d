"""The options of `CIRS-reproduce.py`."""

from util.options import option
from util.plugins import PluginOptions

PAPERS_OWN = ("main", "exit-rule", "alpha-beta")
EXPERIMENTS = (*PAPERS_OWN, "coat", "successors", "frontier")


class StudyOptions(PluginOptions):
    """Run the paper's experiments, or your own sweep, and write tables, figures and a report."""

    experiments: tuple[str, ...] = option(
        (),
        "main is Figure 5 and Table 2, then Figures 6 and 7; none is those three, unless there is a sweep",
        choices=EXPERIMENTS,
    )
    sweep: tuple[str, ...] = option((), "TOML files that describe sweeps")
    recipe: str = option("tuned", "the recipe of every run", choices=("tuned", "paper", "both"))
    seeds: tuple[int, ...] = option((), "seeds of every run; none is a sweep's own, or else 1 2 3", low=0)
    max_epoch: int | None = option(None, "cap on the epochs of every run", low=1)
    quick: bool = option(False, "a reduced study: 2 seeds, 2 to 4 epochs, and the ends of the exit-rule experiment")
    data: str | None = option(None, "folder that holds all environments' data, or `demo`")
    taobao_data: str | None = option(None, "the same for Taobao alone")
    kuaishou_data: str | None = option(None, "the same for Kuaishou alone")
    coat_data: str | None = option(None, "the same for Coat alone")
    env: str = option("KuaishouEnv-v0", "the catalogue that the frontier is drawn on")
    reference: str | None = option(
        None, "the row that the others are tested against; auto is a sweep's own, or the first"
    )
    out: str = option("reproduction", "folder of the runs and the report")
    dry_run: bool = option(False, "print each run's command, and run nothing")
    report_only: bool = option(False, "rebuild the report from the finished runs")
    workers: int | None = option(None, "runs at once on this machine; auto is one a core, or one a GPU", low=1)
    cuda: tuple[int, ...] = option((), "GPUs to spread the runs over; with Ray, any value asks for one a run", low=0)
    ray_address: str | None = option(None, "send the runs to the Ray cluster at this address, such as 127.0.0.1:6379")
