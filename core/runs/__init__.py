"""A run: training it, storing it, and opening it again."""

from core import baselines, learners, planning, policy
from core.evaluation import metrics

__all__ = ["baselines", "learners", "metrics", "planning", "policy"]  # importing them registers the built-in parts
