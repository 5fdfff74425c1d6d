"""The options that belong to a training script rather than to one of its parts."""

from typing import ClassVar

from core.registry import KUAISHOU_MODELS, LEARNERS, METHODS, TAOBAO_MODELS
from environments.rules import CATALOGUE, MAX_TURNS, TAOBAO, WEIGHTS, CatalogueRules, Rules, TaobaoRules
from util.errors import UserError
from util.options import Options, option
from util.plugins import PluginOptions

TAU_LIMITS = {"low": 0, "least": 1e-6, "high": 10**9}  # 0 is off; a billion seconds are 30 years


def without_overexposure(options: Options) -> str | None:
    return "--tau 0 switches overexposure off" if vars(options)["tau"] == 0 else None


def _takes_the_best(value: object) -> dict[str, bool]:
    """Epsilon-greedy and UCB take the best video, unless a softmax is asked for as well."""
    return {"is_softmax": False} if value else {}


def _not_reranked(options: Options) -> str | None:
    return "there is no --rerank" if vars(options)["rerank"] == "none" else None


class Machine(PluginOptions):
    cuda: int | None = option(None, "index of the GPU to use; without a GPU, or with auto, the CPU is used", low=0)
    cpu: bool = option(False, "use the CPU even if --cuda is given")
    threads: int | None = option(None, "CPU threads; auto is one a core", low=1, high=1024)


class RunOptions(Machine, Rules):
    stage: ClassVar[str]

    out: str = option("saved_models", "folder under which runs are kept")
    message: str = option("", "this run's name; an earlier run of that name is moved aside")
    resume: bool = option(False, "continue the run of that name, or extend it to a larger --epoch")
    recipe: str = option("tuned", "the set of defaults: ours, or the published one", choices=("tuned", "paper"))
    seed: int = option(2022, "seed of everything random", low=0, at_test=True)
    epoch: int = option(20, "the most epochs to train", low=1)

    @property
    def kind(self) -> str:
        return kind_of(self.env)

    @property
    def method(self) -> str:
        """The folder, below the environment's, that holds the runs of this method."""
        raise NotImplementedError

    @property
    def watched_episodes(self) -> int:
        raise NotImplementedError


def kind_of(env: object) -> str:
    return WEIGHTS if env == TAOBAO else CATALOGUE


class FitOptions(RunOptions):
    stage = "UserModel"

    message = "UserModel1"
    user_model_name: str = option("", "the kind of user model")
    batch_size: int | None = option(None, "log rows a step; auto is 1% of the log, from 256 to 16,384", low=1)
    l2_reg_dnn: float = option(0, "weight of the squares of all parameters in the loss", low=0)
    weight_decay: float = option(0, "decoupled weight decay of the hidden layers", low=0)
    epoch: int = option(20, "the most epochs; giving it turns --final_lr off", low=1, implies=lambda _: {"final_lr": 0})
    lr: float | None = option(
        None, "Adam's learning rate; auto grows with the log, from 0.01 at 6,250 rows to 0.04 at 25,000", above=0
    )
    lr_half_life: int = option(250, "steps, or 0.9 epochs if longer, in which learning rates halve; 0 is never", low=0)
    final_lr: float = option(
        0.1, "training stops when learning rates are down to this share of the first", low=0, high=1
    )
    validation: float = option(0.05, "share of the log, up to 200,000 rows, that chooses the epoch", low=0, high=0.5)
    patience: int = option(
        5,
        "epochs without a better validation loss before training stops",
        low=1,
        idle=lambda options: not options.validation and "there are no validation rows",
    )
    num_trajectory: int = option(200, "episodes watched after each epoch", low=1, high=10_000)
    epsilon: float = option(
        0, "chance of a uniform action at test; 1 is Random", low=0, high=1, at_test=True, implies=_takes_the_best
    )

    @property
    def method(self) -> str:
        return self.user_model_name

    @property
    def watched_episodes(self) -> int:
        return self.num_trajectory


class PlanOptions(RunOptions):
    stage = "RL"

    message = "CIRS"
    model_name: str = option(
        "CIRS",
        "the method's folder; a named method also sets its defaults",
        registry=METHODS,
        names=lambda name: [name] if name in METHODS.of_kind(None) else [],
    )
    epoch: int = option(20, "the most epochs; giving it turns --patience off", low=1, implies=lambda _: {"patience": 0})
    patience: int = option(
        0,
        "epochs without a higher planning return before training stops; 0 is never",
        low=0,
        idle=lambda options: vars(options).get("online") and "--online has no planning return",
    )
    lr: float = option(1e-3, "Adam's learning rate", above=0)
    algorithm: str = option("ppo", "the learner", registry=LEARNERS)
    gamma: float = option(0.9, "discount", low=0, high=1)
    test_num: int = option(100, "episodes watched after each epoch", low=1, high=10_000)
    is_save: bool = option(False, "keep every epoch's weights", off="no_save")

    @property
    def method(self) -> str:
        return self.model_name

    @property
    def watched_episodes(self) -> int:
        return self.test_num


class CatalogueRun(CatalogueRules, RunOptions):
    force_length: int = option(
        10, "turns of the protocol that ignores exits; 0 leaves it out", low=0, high=MAX_TURNS, at_test=True
    )
    keep_copies: bool = option(False, "count exact copies of a timed log row as re-watches", off="no_keep_copies")


class TaobaoFit(TaobaoRules, FitOptions):
    """Learn a user model of VirtualTaobao, or a static baseline, from the log."""

    user_model_name: str = option("MLP", "the kind of user model", registry=TAOBAO_MODELS)


class CatalogueFit(CatalogueRun, FitOptions):
    """Learn a user model of a catalogue, or a static baseline, from the log."""

    user_model_name: str = option("DeepFM", "the kind of user model", registry=KUAISHOU_MODELS)
    is_softmax: bool = option(
        True, "sample from a softmax at test, rather than take the best", off="not_softmax", at_test=True
    )
    temperature: float | None = option(
        None,
        "the softmax's temperature; auto chooses one for each protocol, on validation rows",
        low=1e-6,
        high=10**6,
        at_test=True,
        idle=lambda options: not options.is_softmax and "the best video is taken",
    )
    is_ucb: bool = option(
        False, "add the upper-confidence bonus at test", off="no_ucb", at_test=True, implies=_takes_the_best
    )
    rerank: str = option(
        "none",
        "re-rank for diversity at test",
        choices=("none", "mmr", "dpp"),
        at_test=True,
        implies=lambda rerank: _takes_the_best(rerank != "none"),
    )
    rerank_weight: float = option(
        0.5, "weight of diversity against the score", low=0, high=1, at_test=True, idle=_not_reranked
    )
    rerank_window: int | None = option(
        None,
        "recent turns that a video should differ from; auto is 10, or half the tags if that is fewer",
        low=1,
        high=100,
        at_test=True,
        idle=_not_reranked,
    )

    def check(self) -> None:
        if self.rerank != "none" and (self.is_softmax or self.is_ucb or self.epsilon):
            raise UserError("--rerank takes the best video, so it goes without --is_softmax, --is_ucb and --epsilon")


class TaobaoPlan(TaobaoRules, PlanOptions):
    """Plan a policy against a user model of VirtualTaobao, and test it in the simulator."""


class CataloguePlan(CatalogueRun, PlanOptions):
    """Plan a policy against a user model of a catalogue, and test it on the true responses."""

    new_users: bool = option(False, "the policy is not told who the user is, and must find out from their feedback")
    encoder: str = option(
        "factors",
        "how the tracker sees users and videos: by the user model, or by learned embeddings",
        choices=("factors", "ids"),
    )
    embedding_std: float = option(
        1e-4,
        "standard deviation of the first embeddings",
        above=0,
        idle=lambda options: options.encoder != "ids" and "--encoder factors has none",
    )
    adapt: bool = option(
        True, "plan for users of uncertain taste, and revise the belief about it after each reward", off="no_adapt"
    )
    repeats: bool = option(
        False,
        "under FB, the default head may show a video again, and expects it to pay what it did before",
        off="no_repeats",
        implies=lambda repeats: {"by_item": True} if repeats else {},
    )
