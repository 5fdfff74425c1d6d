"""The only place that imports Tianshou.

Where Ray is installed, Tianshou imports it for a vector environment that we do not use. That takes time and opens a
socket, so Ray is hidden while Tianshou loads.
"""

import inspect
import sys

_hide_ray = "ray" not in sys.modules
if _hide_ray:
    sys.modules["ray"] = None  # type: ignore[assignment]
try:
    from tianshou.algorithm import A2C, DDPG, PPO, Reinforce, algorithm_base
    from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
    from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
    from tianshou.algorithm.optim import TorchOptimizerFactory
    from tianshou.data import ReplayBuffer
    from tianshou.utils.torch_utils import policy_within_training_step
finally:
    if _hide_ray:
        del sys.modules["ray"]

# Compiling this loop takes 0.6 s in every process, which it would win back only after 4 million steps.
algorithm_base._gae = inspect.unwrap(algorithm_base._gae)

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
