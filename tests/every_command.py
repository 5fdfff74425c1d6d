"""Runs both stages, every learner, resuming and evaluation, briefly, to show that they work on some device."""

from core import api
from core.cli import evaluate
from core.config.options import kind_of
from core.registry import LEARNERS, USER_MODELS


def run_every_command(environment, recipe, data, operations, **device):
    """`operations()` counts the work that the device has done so far."""
    env = {"kuaishou": "KuaishouEnv-v0", "taobao": "VirtualTB-v0"}[environment]
    in_catalogue, is_tuned = environment == "kuaishou", recipe == "tuned"
    shared = {"recipe": recipe, "data": data, "max_turn": 3, **device, **({"force_length": 2} if in_catalogue else {})}

    def train(stage, *, resume=False, **flags):
        before = operations()
        run = stage(env, **shared, **flags, epoch=1)
        if resume:
            run = stage(env, **shared, **flags, epoch=2, resume=True)
            assert api.evaluate(run).equals(run.scores)
        assert operations() > before + 100 and len(run.history) == 1 + resume
        return run

    for place, name in enumerate(
        USER_MODELS[kind_of(env)].of_kind(None) if is_tuned else ["DeepFM" if in_catalogue else "MLP"]
    ):
        model = train(api.fit, user_model_name=name, batch_size=10_000, num_trajectory=4, resume=not place)
    short = {"step_per_epoch": 1, "episode_per_collect": 4, "test_num": 4}
    trackers = {"ppo": {}, "a2c": {"tracker": "gru"}, "reinforce": {"tracker": "average"}}
    trackers |= {"dqn": {"tracker": "caser"}, "sqn": {"tracker": "nextitnet"}}
    for name in LEARNERS.of_kind(kind_of(env)) if is_tuned else ["ppo"]:
        policy = train(api.plan, algorithm=name, **trackers.get(name, {}), **short, resume=name in ("ppo", "ddpg"))
    evaluate.run(
        [str(policy.path), str(model.path), "--user", "0" if not in_catalogue else str(api.load(model).users[0])]
    )
    if in_catalogue and is_tuned:
        train(api.plan, model_name="DORL", satiation=True, **short)
        api.evaluate(model, rerank="dpp")
        train(api.plan, model_name="ROLeR", **short)
        train(api.plan, exit_rule="distance", leave_threshold=3, repeats=True, max_mcd=0.5, min_cv=0.2, **short)
