"""What CIRS is compared with. Importing this package registers their user models and reward terms."""

from core.baselines import debiasing, imitation, successors

__all__ = ["debiasing", "imitation", "successors"]
