"""What CIRS is compared with. Importing this package registers their user models, reward terms and methods."""

from core.baselines import debiasing, imitation, successors

__all__ = ["debiasing", "imitation", "successors"]
