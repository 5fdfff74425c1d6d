"""What `build` estimates where it is not given: the zeros of a log of clicks, items' tags, and the true rewards."""

import numpy as np
import scipy.sparse
import torch

from core.config.options import CatalogueFit
from core.config.recipes import TUNED
from core.user_model.fitter import Fitter, has_converged
from core.user_model.kuaishou import VideoModel
from core.user_model.negatives import Negatives
from environments.catalogue.assembly import log_order
from environments.catalogue.data import Catalogue, Log
from environments.rules import KUAISHOU
from util.compute import reseed
from util.errors import UserError

_CLUSTERED_FACTORS = 16


def with_stand_ins(clicks: Log, everything: Log, users: int, items: int, seed: int) -> Log:
    """Beside each click, a reward of 0 for an item that its user has in no row of `everything`."""
    negatives = Negatives(everything, users, items, torch.device("cpu"))
    user = clicks.user[negatives.unseen.numpy()[clicks.user] > 0]
    if not len(user):
        raise UserError("every user has clicked every item, so there is nothing to learn; is the feedback unread?")
    reseed(seed, "stand-ins", len(user))
    item = negatives.draw(torch.from_numpy(user)).int().numpy()
    zeros = Log(user, item, np.zeros(len(user), np.float32), np.full(len(user), np.nan))
    both = Log(*map(np.concatenate, zip(vars(clicks).values(), vars(zeros).values(), strict=True)))
    return both.rows(log_order(*vars(both).values()))


def clusters(log: Log, users: int, items: int, count: int, seed: int) -> np.ndarray:
    """[items]: k-means on the leading factors of who had each item, and of how much more than usual they liked it."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    def less_means(values: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return values - (np.bincount(ids, values) / np.bincount(ids).clip(min=1))[ids]

    parts = np.ones(len(log.user)), less_means(less_means(log.reward, log.user), log.video)
    tables = (scipy.sparse.csr_array((each, (log.video, log.user)), (items, users)) for each in parts)
    described = scipy.sparse.hstack([normalize(each) for each in tables])
    factors, sizes, _ = randomized_svd(described, min(_CLUSTERED_FACTORS, items - 1), random_state=seed)
    places = normalize(factors * sizes)
    count = min(count, max(2, items // 3), len(np.unique(places.round(4), axis=0)))
    return KMeans(count, n_init=3, random_state=seed).fit_predict(places)


def fit_completion(catalogue: Catalogue, log: Log, seed: int) -> VideoModel:
    options = VideoModel.Options(**TUNED[CatalogueFit], env=KUAISHOU, user_model_name="DeepFM", tau=0, seed=seed)
    reseed(seed, "completion")
    fitter = Fitter(VideoModel(options, catalogue), log)
    for epoch in range(1, options.epoch + 1):
        fitter.train_epoch(epoch)
        fitter.review()
        if has_converged(options, fitter.state()):
            break
    assert isinstance(fitter.best, VideoModel)
    return fitter.best


def completed(model: VideoModel, known: Log) -> np.ndarray:
    """The model's estimates, with the mean feedback in the cells that have some."""
    catalogue, matrix = model.catalogue, model.matrix.numpy()
    inside = np.isin(known.user, catalogue.env_users) & np.isin(known.video, catalogue.env_videos)
    row = np.searchsorted(catalogue.env_users, known.user[inside])
    column = np.searchsorted(catalogue.env_videos, known.video[inside])
    cells, group = np.unique(row * matrix.shape[1] + column, return_inverse=True)
    matrix.flat[cells] = np.bincount(group, known.reward[inside]) / np.bincount(group)
    return matrix
