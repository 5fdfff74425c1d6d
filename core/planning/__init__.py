"""The reward of the planning environment: what the user model predicts for the policy's own history."""

from core.planning import catalogue, taobao

__all__ = ["catalogue", "taobao"]  # importing them registers them
