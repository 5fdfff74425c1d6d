"""Stage 2: training a policy. Each algorithm is one file."""

from core.learners import a2c, bcq, c51, cql, crr, ddpg, dqn, ppo, reinforce, sqn

__all__ = ["a2c", "bcq", "c51", "cql", "crr", "ddpg", "dqn", "ppo", "reinforce", "sqn"]  # importing them registers them
