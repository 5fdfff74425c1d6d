"""Encoders: users and actions as vectors of the tracker's width."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from core.planning.population import Population
from environments.catalogue.data import Catalogue
from environments.VirtualTaobao.simulator import ACTION_WIDTH, USER_WIDTH


class Encoder(nn.Module, ABC):
    @abstractmethod
    def user_vector(self, user: Tensor) -> Tensor: ...

    @abstractmethod
    def action_vector(self, action: Tensor) -> Tensor: ...


class IdEncoder(Encoder):
    """A learned embedding for each user and each video of a catalogue's environment."""

    def __init__(self, catalogue: Catalogue, width: int, deviation: float) -> None:
        super().__init__()
        users = nn.Embedding(len(catalogue.env_users), width)
        self.user = nn.Sequential(users, nn.Linear(width, width))
        self.video = nn.Embedding(len(catalogue.env_videos), width)
        for table in (users, self.video):
            nn.init.normal_(table.weight, std=deviation)

    def user_vector(self, user: Tensor) -> Tensor:
        return self.user(user)

    def action_vector(self, action: Tensor) -> Tensor:
        return self.video(action)


class FactorEncoder(Encoder):
    """Linear maps of what the user model knows, so they serve any user and video, with no table to learn."""

    users: Tensor
    videos: Tensor
    tags: Tensor

    def __init__(self, people: Population, width: int) -> None:
        super().__init__()
        users = torch.column_stack((people.coordinates, people.variance.mean(1), people.alpha))
        videos = torch.column_stack((people.factors, people.mean)) / people.model.top
        for name, table in {"users": users, "videos": videos, "tags": people.tags}.items():
            self.register_buffer(name, table, persistent=False)
        self.user = nn.Linear(users.shape[1], width)
        self.video = nn.Linear(videos.shape[1] + people.tags.shape[1], width)
        for layer in (self.user, self.video):
            nn.init.normal_(layer.weight, std=0.02)  # small beside the tracker's positions, until they prove useful
            nn.init.zeros_(layer.bias)

    def user_vector(self, user: Tensor) -> Tensor:
        return self.user(self.users[user])

    def action_vector(self, action: Tensor) -> Tensor:
        return self.video(torch.cat((self.videos[action], self.tags[action]), -1))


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
