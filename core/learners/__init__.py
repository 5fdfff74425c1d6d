"""Stage 2: training a policy. Each algorithm is one file."""

from core.learners import a2c, ddpg, ppo, reinforce

__all__ = ["a2c", "ddpg", "ppo", "reinforce"]  # importing them registers them
