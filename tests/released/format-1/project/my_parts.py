# my_parts.py
from torch import nn

from core.policy.trackers import Tracker
from core.registry import KUAISHOU_MODELS, REWARD_TERMS, TRACKERS
from core.user_model.kuaishou import VideoModel
from core.user_model.networks import Network


class Products(Network):
    """Beside the usual ReLU net, the read-out sees the product of the user's and the video's embeddings."""

    def __init__(self, fields, options, outputs):
        super().__init__(fields, options, outputs, extra=options.feature_dim)

    def features(self, fields, flat):
        return fields[:, 0] * fields[:, 1]


@KUAISHOU_MODELS.register("NeuMF")
class NeuMF(VideoModel):
    network = Products


@TRACKERS.register("lstm")
class LSTM(Tracker):
    def __init__(self, options):
        super().__init__(options)
        self.lstm = nn.LSTM(options.dim_model, options.dim_model, batch_first=True)

    def forward(self, tokens):  # [episodes, turns, width] to the same; it must be causal
        return self.lstm(tokens)[0]


@REWARD_TERMS.register("new_tags")
class NewTags:
    """1 for a video that shares no tag with the last five."""

    memory = 5  # how many earlier actions `world.recent` must hold

    def __init__(self, model, log):
        pass

    def __call__(self, world, action):
        return world.distances(action.unsqueeze(1))[:, :5, 0].isinf().all(1).float()
