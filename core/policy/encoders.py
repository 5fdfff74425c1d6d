"""Encoders: users and actions as vectors of the tracker's width."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from environments.catalogue.data import Catalogue
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH


class Encoder(nn.Module, ABC):
    @abstractmethod
    def user_vector(self, user: Tensor) -> Tensor: ...

    @abstractmethod
    def action_vector(self, action: Tensor) -> Tensor: ...


class IdEncoder(Encoder):
    """A learned embedding for each user and each video of a catalogue's environment."""

    def __init__(self, catalogue: Catalogue, width: int) -> None:
        super().__init__()
        users = nn.Embedding(len(catalogue.env_users), width)
        self.user = nn.Sequential(users, nn.Linear(width, width))
        self.video = nn.Embedding(len(catalogue.env_videos), width)
        for table in (users, self.video):
            nn.init.normal_(table.weight, std=1e-4)  # as published

    def user_vector(self, user: Tensor) -> Tensor:
        return self.user(user)

    def action_vector(self, action: Tensor) -> Tensor:
        return self.video(action)


class TaobaoEncoder(Encoder):
    """Linear maps of a user's features and of the ranking weights, which are used as they are if they fit."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.user = nn.Linear(USER_WIDTH, width)
        self.action = nn.Identity() if width == ACTION_WIDTH else nn.Linear(ACTION_WIDTH, width)

    def user_vector(self, user: Tensor) -> Tensor:
        return self.user(user)

    def action_vector(self, action: Tensor) -> Tensor:
        return self.action(action)
