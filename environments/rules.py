"""The settings of each environment. They are both the scripts' flags and `gymnasium.make`'s keywords."""

from dataclasses import dataclass

from util.flags import Options, option

TAOBAO = "VirtualTB-v0"
KUAISHOU = "KuaishouEnv-v0"
MAX_TURNS = 1000


@dataclass(kw_only=True)
class Rules(Options):
    data: str | None = option(
        None,
        "folder that holds the data, or `demo`; auto is the data of the run that is read, else data/ or environments/,"
        " else the synthetic demo",
    )
    exit_rule: str = option(
        "bubble", "when users leave; paper is what the published runs did", choices=("bubble", "paper")
    )
    num_leave_compute: int = option(1, "N, the number of recent turns that the exit rule looks at", low=1, high=100)
    leave_threshold: float = option(0, "the exit rule's threshold", low=0)
    max_turn: int = option(30, "the longest episode", low=1, high=MAX_TURNS)


@dataclass(kw_only=True)
class TaobaoRules(Rules):
    exit_rule: str = option(
        "bubble",
        "when users leave; paper is what the published runs did, and original is VirtualTaobao's leave model",
        choices=("bubble", "paper", "original"),
    )
    num_leave_compute: int = 5
    leave_threshold: float = 3
    max_turn: int = 50


@dataclass(kw_only=True)
class KuaishouRules(Rules):
    satiation: bool = option(False, "apply the demo's planted overexposure to the true rewards", off="no_satiation")
