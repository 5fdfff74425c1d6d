"""How users' tastes differ, as a Gaussian factor model: interest = mean + factors . z, with z ~ N(0, I).

A user model gives one best guess for each user of the log. This says how far off that guess may be, and what a user
who is not in the log may be like, so that a policy can learn from feedback. It starts as the principal components of
any user model's predictions, and is then refined on the log by EM, with those components as its prior.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional as F

from environments.catalogue.data import Catalogue, Log

FACTORS = 16
_PROBES = 256  # users, or videos, whose predictions stand for all
_MAX_ROWS = 500_000  # of the log, which EM reads in whole users
_ITERATIONS = 8
_PRIOR_ROWS = (5000, 1000, 200, 40)  # a video's own rows outweigh the user model once it has this many
_LEAST_NOISE = 1e-6
_FIRST_SIZE = 0.03  # in deviations of the reward: EM cannot grow a factor from nothing

Grid = Callable[[Tensor, Tensor], Tensor]  # from users and videos to the predicted interest of every pair


class Tastes(NamedTuple):
    """Users and videos are numbered as in the log."""

    mean: Tensor  # [videos]
    factors: Tensor  # [videos, FACTORS]
    coordinates: Tensor  # [users, FACTORS]: the z that comes nearest to the user model's predictions
    variance: Tensor  # [users, FACTORS]: of z, given the user's number of rows
    known: Tensor  # [users], bool: the user has a row
    noise: Tensor  # the variance of a reward around its expectation, on average
    by_attribute: Tensor | None = None  # [questions, FACTORS]: from a user's centred answers to the z that they suggest


def _spread_over(values: Tensor, count: int) -> Tensor:
    return values[torch.linspace(0, len(values) - 1, min(count, len(values))).round().long()]


def _principal_components(predictions: Tensor) -> tuple[Tensor, Tensor]:
    """The mean row, and factors that give the rows unit variance."""
    mean = predictions.mean(0)
    centred = (predictions - mean).double()
    leading = torch.linalg.eigh(centred @ centred.T).eigenvectors.flip(1)[:, :FACTORS]
    factors = (centred.T @ leading / len(centred) ** 0.5).float()
    return mean, F.pad(factors, (0, FACTORS - factors.shape[1]))


def _outer(vectors: Tensor) -> Tensor:
    return vectors.unsqueeze(2) * vectors.unsqueeze(1)


def _product(matrix: scipy.sparse.sparray, values: Tensor) -> Tensor:
    return torch.from_numpy(matrix @ values.numpy())


def _sums_of_symmetric(matrix: scipy.sparse.sparray, values: Tensor) -> Tensor:
    """The product with [rows, k, k] symmetric matrices, of which one triangle is enough."""
    row, column = torch.triu_indices(*values.shape[1:])
    sums = values.new_empty(matrix.shape[0], *values.shape[1:])
    sums[:, row, column] = sums[:, column, row] = _product(matrix, values[:, row, column])
    return sums


class _Rows:
    """Some users' rows. Each says that interest is reward * (1 + e), the less surely the larger e is."""

    def __init__(self, log: Log, exposure: np.ndarray, videos: int) -> None:
        user = np.unique(log.user, return_inverse=True)[1]
        weight, shape = (1 + exposure) ** -2.0, (user.max() + 1, videos)
        self.weights, self.sums = (
            scipy.sparse.csr_array((each, (user, log.video)), shape, np.float32)
            for each in (weight, weight * log.reward * (1 + exposure))
        )
        self.count, self.squares = len(user), float(np.square(log.reward).sum(dtype=np.float64))

    def posterior(self, loadings: Tensor, noise: float) -> tuple[Tensor, Tensor, float]:
        """Each user's z as a mean and a covariance, and the log-likelihood of all rows, but for a constant."""
        seen, told = _sums_of_symmetric(self.weights, _outer(loadings)), _product(self.sums, loadings)
        covariance = torch.linalg.inv(torch.eye(FACTORS) + seen[:, :-1, :-1] / noise)
        evidence = (told[:, :-1] - seen[:, :-1, -1]) / noise
        z = (covariance @ evidence.unsqueeze(2)).squeeze(2)
        around_mean = self.squares + float((seen[:, -1, -1] - 2 * told[:, -1]).double().sum())
        explained = float(((z * evidence).sum(1) + covariance.logdet()).double().sum())
        return z, covariance, (explained - around_mean / noise - self.count * math.log(noise)) / 2

    def refine(self, prior: Tensor, prior_rows: float) -> tuple[Tensor, float]:
        """EM for the loadings and the noise. `prior` counts for as much as `prior_rows` rows of each video."""
        noise = max(self.squares / self.count - float(self.sums.sum() / self.weights.sum()) ** 2, _LEAST_NOISE)
        sizes = prior.square().mean(0).sqrt().clamp(min=1e-12)
        loadings = prior * F.pad((_FIRST_SIZE * noise**0.5 / sizes[:-1]).clamp(min=1), (0, 1), value=1)
        for _ in range(_ITERATIONS):
            z, covariance, _ = self.posterior(loadings, noise)
            z = F.pad(z, (0, 1), value=1)
            gram = _sums_of_symmetric(self.weights.T, _outer(z) + F.pad(covariance, (0, 1, 0, 1)))
            target = _product(self.sums.T, z)
            loadings = torch.linalg.solve(gram + prior_rows * torch.eye(FACTORS + 1), target + prior_rows * prior)
            explained = 2 * (loadings * target).double().sum() - (_outer(loadings) * gram).double().sum()
            noise = max((self.squares - float(explained)) / self.count, _LEAST_NOISE)
        return loadings, noise


def _refined(prior: Tensor, log: Log, exposure: np.ndarray) -> tuple[Tensor, float]:
    """`prior` is [videos, FACTORS + 1]: a video's mean is its factor for a coordinate that is always 1.

    The log is trusted more and more, for as long as that makes the rows of a fifth of its users likelier.
    """
    held_out = np.unique(log.user, return_inverse=True)[1] % 5 == 4
    chosen, best = _PRIOR_ROWS[0], -math.inf
    if held_out.any():
        fitted, tested = (_Rows(log.rows(rows), exposure[rows], len(prior)) for rows in (~held_out, held_out))
        for prior_rows in _PRIOR_ROWS:
            if (likelihood := tested.posterior(*fitted.refine(prior, prior_rows))[2]) <= best:
                break
            chosen, best = prior_rows, likelihood
    return _Rows(log, exposure, len(prior)).refine(prior, chosen)


def _regression(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Ridge regression's weights, with a penalty for each output that is chosen by leaving one row out."""
    from sklearn.linear_model import RidgeCV

    ridge = RidgeCV(np.logspace(0, 5, 11), alpha_per_target=True).fit(inputs.numpy(), outputs.numpy())
    return torch.tensor(ridge.coef_.T, dtype=torch.float32).contiguous()


@torch.no_grad()
def fit_tastes(grid: Grid, exposure_of: Callable[[Log], np.ndarray], log: Log, catalogue: Catalogue) -> Tastes:
    """On the CPU. `exposure_of` gives the fitted e of each row of a log."""
    users, videos = len(catalogue.user_ids), len(catalogue.video_ids)
    rows, video_rows = (
        torch.from_numpy(np.bincount(ids, minlength=n)) for ids, n in ((log.user, users), (log.video, videos))
    )
    known = rows.nonzero().squeeze(1)
    mean, factors = _principal_components(grid(_spread_over(known, _PROBES), torch.arange(videos)))

    chosen = np.zeros(users, bool)
    chosen[_spread_over(known, max(1, len(known) * _MAX_ROWS // len(log.user))).numpy()] = True
    sample = log.rows(chosen[log.user])
    loadings, noise = _refined(torch.column_stack((factors, mean)), sample, exposure_of(sample))
    factors, mean = loadings[:, :-1], loadings[:, -1]

    # Turned so that an average row of the log informs each coordinate apart from the others.
    information, turn = torch.linalg.eigh(factors.T @ (factors * (video_rows / len(log.user)).unsqueeze(1)))
    factors, variance = factors @ turn, 1 / (1 + rows.unsqueeze(1) * information.clamp(min=0) / noise)

    probes = _spread_over(video_rows.argsort(stable=True), _PROBES)
    basis = factors[probes]
    ridge = 1e-3 * noise * torch.eye(FACTORS)
    coordinates = (grid(known, probes) - mean[probes]) @ basis @ torch.linalg.inv(basis.T @ basis + ridge)
    everyone, by_attribute = torch.zeros(users, FACTORS), None
    if (attributes := catalogue.attributes("user")) is not None:
        by_attribute = _regression(attributes[known], coordinates)
        everyone = attributes @ by_attribute
    everyone[known] = coordinates
    return Tastes(mean.contiguous(), factors, everyone, variance, rows > 0, torch.tensor(noise), by_attribute)
