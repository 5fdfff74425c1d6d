"""Looking at one user's session: turn by turn as text, and as a picture of the filter bubble."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from core.evaluation.testing import begin_test
from core.planning.catalogue import CatalogueReward
from core.planning.reward import PlanningReward, planning_reward
from core.runs.saved import SavedRun
from core.tasks import CatalogueTask, Task
from core.user_model.kuaishou import VideoModel
from core.user_model.taobao import ClickModel
from environments.catalogue.dominance import dominant_tags
from environments.rollout import Episodes, Protocol, rollout
from util.errors import UserError
from util.plots import literal, new_figure, save_figure
from util.text_tables import aligned


def _session(run: SavedRun, task: Task, user: str, protocol: Protocol, agent_of: Protocol) -> Episodes:
    agent, world = run.player(task)(agent_of), task.world(protocol)
    begin_test(task)
    return rollout(world, agent, task.find_user(world, user), protocol)


@torch.no_grad()
def _model_view(run: SavedRun, task: Task, user: Tensor, actions: Tensor) -> list[dict[str, str]]:
    """What the user model makes of each turn, found by replaying the session in the planning environment."""
    if not isinstance(run.model, VideoModel | ClickModel):
        return [{} for _ in actions]
    reward = planning_reward(task.options, run.model)
    if isinstance(reward, CatalogueReward):  # the replay's feedback is simulated, so it must revise nothing
        reward = cast(PlanningReward, CatalogueReward(reward.options.changed(adapt=False), reward.model))
    world, turns = task.world(reward=reward), []
    world.reset(user)
    for action in actions.split(1):
        interest, exposure = float(reward.interest(world, action)), float(reward.overexposure(world, action))
        turns.append({"interest": f"{interest:.3f}", "overexposure": f"{exposure:.3f}"})
        world.step(action)
    return turns


def _why_left(task: Task, episode: Episodes) -> str:
    world, (*earlier, last) = task.world(), episode.action[episode.played].split(1)
    world.reset(episode.user)
    for action in earlier:
        world.step(action)
    return world.exit_rule.why(world, last)


def _exit_turn(task: Task, episode: Episodes) -> int | None:
    world = task.world()
    world.reset(episode.user)
    return next((turn for turn, action in enumerate(episode.action.T) if world.step(action)[1][0]), None)


def session_text(run: SavedRun, task: Task, user: str) -> str:
    episode, world = _session(run, task, user, task.headline, task.headline), task.world()
    actions, rewards = episode.action[episode.played], episode.reward[episode.played]
    turns = [
        {"turn": str(turn), **world.describe(actions[turn]), **view, "reward": f"{rewards[turn]:.3g}"}
        for turn, view in enumerate(_model_view(run, task, episode.user, actions))
    ]
    ending = "The user stayed to the last turn."
    if episode.left[0]:
        ending = f"The user left: {_why_left(task, episode)}."
    table = aligned([list(turns[0]), *(list(turn.values()) for turn in turns)])
    return f"User {user} under {task.headline.name}\n{table}\n{ending} Total reward: {rewards.sum():.4g}"


def draw_bubble(runs: Sequence[tuple[SavedRun, Task]], user: str | None, path: Path) -> None:
    """The tags that each run shows one user. After the user has left, what it would have shown is drawn in grey."""
    first = runs[0][1]
    if not isinstance(first, CatalogueTask) or len({task.source.fingerprint for _, task in runs}) > 1:
        raise UserError("--bubble draws tags, so it needs runs in a catalogue that were trained on the same data")
    catalogue, user = first.catalogue, user or str(first.catalogue.env_user_ids[0])
    episodes = [
        _session(run, task, user, Protocol("", task.headline.no_repeat, task.options.max_turn), task.headline)
        for run, task in runs
    ]
    tags = [catalogue.env_tags[episode.action[0].cpu()] for episode in episodes]
    counts = torch.cat(tags).sum(0)
    dominant = torch.from_numpy(dominant_tags(first.data.log, catalogue.tags, vars(first.options)["top_rate"]))
    used = (counts + counts.sum() * dominant * (counts > 0)).argsort(descending=True, stable=True)[
        : int((counts > 0).sum())
    ]
    title = f"What user {user} of {first.source.caption} is shown"
    figure, axes = new_figure(1, len(runs), title, (4.8, 1.3 + 0.17 * len(used)))
    for axis, (run, task), episode, shown in zip(axes[0], runs, episodes, tags, strict=True):
        left = _exit_turn(task, episode)
        end = len(shown) if left is None else left + 1
        turn, row = shown[:, used].nonzero().T
        in_bubble = shown[:, dominant].any(1)
        axis.axhspan(-0.5, int(dominant[used].sum()) - 0.5, color="#d55e00", alpha=0.08, lw=0, label="dominant tags")
        for which, colour, label in (in_bubble, "#d55e00", "a video with one"), (~in_bubble, "#0072b2", "one without"):
            drawn = which[turn] & (turn < end)
            axis.scatter(turn[drawn], row[drawn], marker="s", color=colour, label=label)
        if left is not None:
            axis.scatter(turn[turn >= end], row[turn >= end], marker="s", color="0.78", label="would have come next")
            axis.axvline(left + 0.5, color="C3", label="the user leaves")
        name = " / ".join(dict.fromkeys((run.options.method, run.options.message)))
        reward, mcd = episode.reward[0, :end].sum(), in_bubble[:end].float().mean()
        axis.set_title(literal(f"{name}\n{end} turns, reward {reward:.3g}, MCD {mcd:.2f}"), fontsize=10)
        axis.set_yticks(range(len(used)), [literal(str(tag)) for tag in catalogue.tag_names[used.numpy()]], fontsize=8)
        axis.set(xlabel="turn", ylabel="tag", ylim=(len(used) - 0.5, -0.5))
    legend = {label: mark for axis in axes[0] for mark, label in zip(*axis.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    save_figure(figure, path)
