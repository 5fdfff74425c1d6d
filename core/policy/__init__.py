"""The policy: an encoder makes tokens, a tracker makes a state of them, and a head makes an action of that."""

from core.policy import catalogue_heads, convolutions, guided, taobao_heads, trackers

__all__ = [
    "catalogue_heads",
    "convolutions",
    "guided",
    "taobao_heads",
    "trackers",
]  # importing them registers their parts
