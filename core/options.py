"""Every option of the four training scripts. The defaults are the `tuned` recipe. Free of torch."""

from dataclasses import dataclass
from typing import ClassVar

from environments.rules import KUAISHOU, MAX_TURNS, TAOBAO, KuaishouRules, Rules, TaobaoRules
from util.errors import UserError
from util.flags import Options, option

MAX_STEPS_AT_ONCE = 2_000_000


@dataclass(kw_only=True)
class Machine(Options):
    cuda: int | None = option(None, "index of the GPU to use; without a GPU, or with auto, the CPU is used", low=0)
    cpu: bool = option(False, "use the CPU even if --cuda is given")
    threads: int | None = option(None, "CPU threads; auto is one a core", low=1, high=1024)
    plugin: tuple[str, ...] = option((), "Python files that register user models, trackers or reward terms")


@dataclass(kw_only=True)
class Run(Machine, Rules):
    stage: ClassVar[str]
    short_name: ClassVar[str]

    env: str = option("", "the environment's id")
    out: str = option("saved_models", "folder under which runs are kept")
    message: str = option("", "this run's name; an earlier run of that name is moved aside")
    resume: bool = option(False, "continue the run of that name, or extend it to a larger --epoch")
    recipe: str = option("tuned", "the set of defaults: ours, or the published one", choices=("tuned", "paper"))
    seed: int = option(2022, "seed of everything random", low=0)
    user_model_name: str = option("", "the kind of user model; docs/options.md lists them")
    epoch: int = option(20, "epochs to train; stage 1 stops earlier when validation does not improve", low=1)
    lr: float = option(1e-3, "Adam's learning rate", above=0)

    @classmethod
    def script(cls) -> str:
        return f"CIRS-{cls.stage}-{cls.short_name}.py"

    @property
    def run_name(self) -> tuple[str, str, str]:
        """The folders, below `out`, in which the run is kept."""
        raise NotImplementedError

    @property
    def watched_episodes(self) -> int:
        raise NotImplementedError


@dataclass(kw_only=True)
class Fit(Run):
    stage = "UserModel"

    message: str = "UserModel1"
    batch_size: int | None = option(None, "log rows a step; auto is 1% of the log, from 256 to 16,384", low=1)
    tau: float | None = option(None, "time constant of overexposure in the log; 0 is off; auto learns it", low=0)
    objective: str = option(
        "likelihood", "what is minimised: a likelihood, or the paper's squared error", choices=("likelihood", "squared")
    )
    dnn: tuple[int, ...] = option((64, 64), "widths of the hidden layers", low=1, high=8192)
    ensemble: int = option(1, "number of networks", low=1, high=64)
    init_std: float = option(0.1, "standard deviation of the first weights", above=0)
    l2_reg_dnn: float = option(0, "weight of the squares of all parameters in the loss", low=0)
    weight_decay: float = option(0, "decoupled weight decay of the hidden layers", low=0)
    lr_half_life: int = option(500, "steps, or one epoch if longer, in which learning rates halve; 0 is never", low=0)
    validation: float = option(0.05, "share of the log, up to 200,000 rows, that chooses the epoch", low=0, high=0.5)
    patience: int = option(5, "epochs without a better validation loss before training stops", low=1)
    num_trajectory: int = option(200, "episodes watched after each epoch", low=1, high=10_000)
    epsilon: float = option(0, "chance of a uniform action at test; 1 is the Random baseline", low=0, high=1)

    @property
    def run_name(self) -> tuple[str, str, str]:
        return self.env, self.user_model_name, self.message

    @property
    def watched_episodes(self) -> int:
        return self.num_trajectory


@dataclass(kw_only=True)
class Plan(Run):
    stage = "RL"

    message: str = "CIRS"
    read_message: str = option("UserModel1", "the --message of the user model to plan against")
    model_name: str = option("CIRS", "the method's folder; a named method (docs/options.md) also sets its defaults")
    algorithm: str = option("ppo", "Tianshou's algorithm", choices=("ppo", "a2c", "reinforce"))
    online: bool = option(False, "train on the true rewards: a reference that is not offline RL")
    version: str = option("v1", "planning reward: p / (1 + e), or max(p - e, 0)", choices=("v1", "v2"))
    tau: float | None = option(None, "time constant of overexposure, in turns; 0 is off; auto is the fitted one", low=0)
    gamma_exposure: float | None = option(
        None, "weight of overexposure; auto is the fitted one, raised until an exact repeat loses 35%", low=0
    )
    reward_terms: tuple[str, ...] = option((), "terms added to predicted interest, such as variance=0.05 entropy=5")
    tracker: str = option("transformer", "state tracker: transformer, gru, average, or a plugin's")
    dim_model: int = option(32, "the tracker's width", low=1, high=4096)
    nhead: int = option(4, "the Transformer's attention heads", low=1)
    dim_state: int = option(20, "width of the state", low=1, high=4096)
    hidden_sizes: tuple[int, ...] = option((64, 64), "layers that actor and critic share", low=1, high=8192)
    head: str = option(
        "guided",
        "the actor's output: ours, which also sees recent actions, or the paper's",
        choices=("guided", "plain"),
    )
    is_greedy: bool = option(True, "play the most likely action at test", off="not_greedy")
    step_per_epoch: int = option(15_000, "training steps an epoch", low=1)
    episode_per_collect: int = option(100, "episodes played at once between updates", low=2)
    repeat_per_collect: int = option(2, "passes over each collection", low=1)
    batch_size: int = option(1024, "steps in a minibatch, which holds whole episodes", low=1)
    lr_half_life: float = option(6, "epochs in which the learning rate halves; 0 is never", low=0)
    gamma: float = option(0.95, "discount", low=0, high=1)
    gae_lambda: float = option(0.9, "lambda of generalised advantage estimation", low=0, high=1)
    vf_coef: float = option(0.25, "weight of the value loss", low=0)
    ent_coef: float = option(0, "weight of the entropy bonus", low=0)
    max_grad_norm: float = option(0.5, "largest gradient norm", above=0)
    eps_clip: float = option(0.2, "PPO's clip range", above=0)
    dual_clip: float | None = option(None, "PPO's dual clip; auto is none", above=1)
    rew_norm: int = option(1, "scale returns by their running deviation", choices=(0, 1))
    value_clip: int = option(1, "clip the value loss", choices=(0, 1))
    norm_adv: int = option(1, "normalise advantages", choices=(0, 1))
    recompute_adv: int = option(
        0, "recompute advantages between passes, of which there are then 2 by default", choices=(0, 1)
    )
    test_num: int = option(100, "episodes watched after each epoch", low=1, high=10_000)
    is_save: bool = option(False, "keep every epoch's weights", off="no_save")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tracker == "transformer" and self.dim_model % self.nhead:
            raise UserError(f"--dim_model {self.dim_model} must be a multiple of --nhead {self.nhead}")
        if self.episode_per_collect * self.max_turn > MAX_STEPS_AT_ONCE:
            raise UserError(f"--episode_per_collect times --max_turn must be at most {MAX_STEPS_AT_ONCE:,}")
        self.term_weights()

    def term_weights(self) -> dict[str, float]:
        try:
            weights = {name: float(weight) for name, weight in (term.split("=") for term in self.reward_terms)}
            if all(0 <= weight < float("inf") for weight in weights.values()):
                return weights
        except ValueError:
            pass
        raise UserError("--reward_terms takes NAME=WEIGHT pairs with weights of 0 or more, such as variance=0.05")

    @property
    def run_name(self) -> tuple[str, str, str]:
        return self.env, self.model_name, self.message

    @property
    def watched_episodes(self) -> int:
        return self.test_num


@dataclass(kw_only=True)
class TaobaoRun(TaobaoRules, Run):
    short_name = "taobao"

    env: str = option(TAOBAO, "the environment's id", choices=(TAOBAO,))
    user_model_name: str = "MLP"


@dataclass(kw_only=True)
class KuaishouRun(KuaishouRules, Run):
    short_name = "kuaishou"

    env: str = option(KUAISHOU, "the environment's id", choices=(KUAISHOU,))
    user_model_name: str = "DeepFM"
    is_ab: bool = option(True, "use an alpha for each user and a beta for each video", off="no_ab")
    force_length: int = option(10, "turns of the protocol that ignores exits; 0 leaves it out", low=0, high=MAX_TURNS)
    top_rate: float = option(0.8, "share of liked rows that the dominant tags of MCD may cover", above=0, high=1)


@dataclass(kw_only=True)
class TaobaoFit(TaobaoRun, Fit):
    """Learn a user model of VirtualTaobao, or a static baseline, from the log."""

    message: str = "UserModel1"
    epoch: int = 20
    tau: float = option(0.01, "time constant of overexposure in the log, in pages; 0 is off", low=0)
    dnn: tuple[int, ...] = (256,)
    ensemble: int = 4
    init_std: float = 0.05
    lr: float = 0.01
    weight_decay: float = 0.1


@dataclass(kw_only=True)
class KuaishouFit(KuaishouRun, Fit):
    """Learn a user model of KuaishouEnv, or a static baseline, from the log."""

    message: str = "UserModel1"
    epoch: int = 20
    dnn: tuple[int, ...] = (32, 32)
    lr: float = 0.002
    init_std: float = 0.05
    embedding_lr: float = option(0.02, "learning rate of embeddings and of the overexposure effect", above=0)
    feature_dim: int = option(8, "width of the embeddings", low=1, high=1024)
    lambda_ab: float = option(2, "weight of the pull of alpha and beta towards 1", low=0)
    bpr: float = option(0, "weight of the ranking loss against videos that the user has no row for", low=0)
    is_softmax: bool = option(True, "sample from a softmax at test, rather than take the best", off="not_softmax")
    temperature: float | None = option(None, "the softmax's temperature; auto chooses it on validation rows", above=0)
    is_ucb: bool = option(False, "add the upper-confidence bonus at test", off="no_ucb")


@dataclass(kw_only=True)
class TaobaoPlan(TaobaoRun, Plan):
    """Plan a policy against a user model of VirtualTaobao, and test it in the simulator."""

    message: str = "CIRS"
    algorithm: str = option("ppo", "Tianshou's algorithm", choices=("ppo", "a2c", "reinforce", "ddpg"))
    tau: float = option(0.5, "time constant of overexposure, in turns; 0 is off", low=0)
    gamma_exposure: float = option(1, "weight of overexposure", low=0)
    pessimism: float = option(1, "0 plans on the ensemble's mean, 1 on its minimum", low=0, high=1)
    caution: float = option(1, "how fast predicted clicks are discounted away from the log's best direction", low=0)
    gamma: float = 0.85
    lr: float = 1.4e-3
    repeat_per_collect: int = 1
    dim_model: int = 27
    nhead: int = 3


@dataclass(kw_only=True)
class KuaishouPlan(KuaishouRun, Plan):
    """Plan a policy against a user model of KuaishouEnv, and test it on the true responses."""

    message: str = "CIRS"
    gamma: float = 0.9
    r_decay: float = option(
        1, "factor on the planning reward for each earlier showing; only --head plain repeats", low=0, high=1
    )
    scale_interest: bool = option(False, "scale predicted interest to [0, 1]", off="no_scale_interest")
