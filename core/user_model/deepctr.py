"""The only place that imports deepctr-torch.

Importing it starts a thread that asks PyPI for a newer version, with no timeout. A stand-in for the one submodule
that does so keeps every run off the network.
"""

import sys
import types

_stand_in = types.ModuleType("deepctr_torch.utils")
vars(_stand_in)["check_version"] = lambda version: None
sys.modules.setdefault(_stand_in.__name__, _stand_in)

from deepctr_torch.layers import CIN, DNN, CrossNet, InteractingLayer  # noqa: E402

__all__ = ["CIN", "DNN", "CrossNet", "InteractingLayer"]
