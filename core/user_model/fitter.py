"""Training any user model: shuffled slices of the log, Adam, and the best epoch on a validation split."""

from collections import defaultdict
from typing import Generic, cast

import torch
from torch import Tensor

from core.config.options import FitOptions
from core.user_model.base import L, Rows, UserModel, unpack
from util.adam import Adam
from util.compute import stream
from util.files import Stored
from util.progress import progress
from util.tensors import load_weights

MAX_VALIDATION_ROWS = 200_000
_LEAST_GAIN = 1e-4  # relative; a smaller one is kept, but does not renew the patience
_SHORTEST_HALF_LIFE = 0.9  # in epochs, so that even the largest log is read three times


def split_rows(count: int, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """The validation rows and the training rows of a log. They are the same on every device."""
    held_out = min(int(count * share), MAX_VALIDATION_ROWS)
    order = torch.randperm(count, dtype=torch.int32, generator=stream(seed, "validation"))
    return order[:held_out], order[held_out:]


def has_converged(options: FitOptions, state: Stored) -> bool:
    """In this state of a fitter, validation has not improved for long, or the steps are too small to matter."""
    trainer = state["trainer"]
    group = trainer["optimizer"]["param_groups"][0]
    return trainer["stale"] >= options.patience or group["lr"] < options.final_lr * group["first_lr"]


class Fitter(Generic[L]):
    """Trains `model`. `best` is a frozen copy of its best epoch."""

    def __init__(self, model: UserModel[L], log: L) -> None:
        self.model, self.log, self.options = model, log, model.options
        self.rows = model.prepare(log)
        count = len(next(iter(self.rows.values())))
        split = split_rows(count, self.options.validation, self.options.seed)
        self.validation, self.training = (rows.to(model.device) for rows in split)
        self.batch_size = self.options.batch_size or min(max(count // 100, 256), 16_384)

        auto_lr = min(max(0.04 * count / 25_000, 0.01), 0.04)  # large steps overfit a small log
        groups = defaultdict(list)
        for name, parameter in model.named_parameters():
            decay = self.options.weight_decay if name.endswith(".weight") else 0
            groups[model.learning_rate(name) or auto_lr, decay].append(parameter)
        self.optimizer = Adam(
            [{"params": each, "lr": lr, "first_lr": lr, "weight_decay": decay} for (lr, decay), each in groups.items()]
        )
        self.parameters = list(model.parameters())
        self.steps, self.stale, self.best_loss = 0, 0, float("inf")
        self.best = unpack(model.pack(), model.device)

    def _batch(self, rows: Tensor) -> Rows:
        batch = {name: column.index_select(0, rows) for name, column in self.rows.items()}
        # The gradient of a lookup is several times faster with 64-bit ids.
        return {name: column.long() if column.dtype == torch.int32 else column for name, column in batch.items()}

    def _step(self, batch: Rows, half_life: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = group["first_lr"] * 0.5 ** (self.steps / half_life)
        self.optimizer.zero_grad()
        self.model.steps = self.steps
        loss = self.model.loss(batch)
        loss.backward()
        if self.options.l2_reg_dnn:  # the gradient of l2 * sum(w^2), without a graph for it
            used = [each for each in self.parameters if each.grad is not None]
            gradients = cast(list[Tensor], [each.grad for each in used])
            torch._foreach_add_(gradients, [each.data for each in used], alpha=2 * self.options.l2_reg_dnn)
        self.optimizer.step()
        self.steps += 1
        return loss.detach()

    def train_epoch(self, epoch: int) -> dict[str, float]:
        self.model.train().refresh(self.log, self.rows)
        shuffled = self.training[torch.randperm(len(self.training), dtype=torch.int32, device=self.model.device)]
        batches = shuffled.tensor_split(-(-len(shuffled) // self.batch_size))
        half_life = max(self.options.lr_half_life or float("inf"), _SHORTEST_HALF_LIFE * len(batches))
        total = torch.zeros((), device=self.model.device)
        with progress(len(shuffled), f"epoch {epoch}", leave=False, unit="row", unit_scale=True) as bar:
            for rows in batches:
                total += self._step(self._batch(rows), half_life)
                bar.update(len(rows))
        return {"steps": len(shuffled), "loss": float(total) / len(batches)}

    @torch.no_grad()
    def review(self) -> dict[str, float]:
        """Keep the model if it is the best so far on the validation rows, or if there are none."""
        if not len(self.validation):
            self.best = unpack(self.model.pack(), self.model.device)
            return {}
        loss = float(self.model.eval().validation_loss(self._batch(self.validation)))
        self.stale = 0 if loss + _LEAST_GAIN * abs(loss) < self.best_loss else self.stale + 1
        if loss < self.best_loss:
            self.best_loss, self.best = loss, unpack(self.model.pack(), self.model.device)
        return {"validation_loss": loss}

    def state(self) -> Stored:
        counters = {"steps": self.steps, "stale": self.stale, "best_loss": self.best_loss}
        trainer = {"weights": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), **counters}
        return {"user_model": self.best.pack(), "trainer": trainer}

    def restore(self, checkpoint: Stored) -> None:
        trainer = checkpoint["trainer"]
        load_weights(self.model, trainer["weights"], "user model")
        self.optimizer.load_state_dict(trainer["optimizer"])
        self.steps, self.stale, self.best_loss = trainer["steps"], trainer["stale"], trainer["best_loss"]
        self.best = unpack(checkpoint["user_model"], self.model.device)
