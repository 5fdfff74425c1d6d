"""What CIRS is compared with. Importing this package registers their user models, reward terms and methods."""

from core.baselines import debiasing, imitation, intrinsic, roler, successors, value_methods

__all__ = ["debiasing", "imitation", "intrinsic", "roler", "successors", "value_methods"]
