"""The only place that imports Tianshou.

Where Ray is installed, Tianshou imports it for a vector environment that we do not use. That takes time and opens a
socket, so Ray is hidden while Tianshou loads.
"""

import sys

_hide_ray = "ray" not in sys.modules
if _hide_ray:
    sys.modules["ray"] = None  # type: ignore[assignment]
try:
    from tianshou.algorithm import A2C, DDPG, PPO, Reinforce
    from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
    from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
    from tianshou.algorithm.optim import TorchOptimizerFactory
    from tianshou.data import ReplayBuffer
    from tianshou.utils.torch_utils import policy_within_training_step
finally:
    if _hide_ray:
        del sys.modules["ray"]

__all__ = [
    "A2C",
    "DDPG",
    "PPO",
    "ContinuousDeterministicPolicy",
    "ProbabilisticActorPolicy",
    "Reinforce",
    "ReplayBuffer",
    "TorchOptimizerFactory",
    "policy_within_training_step",
]
