"""VirtualTaobao and KuaishouEnv. Importing this package registers them with Gymnasium."""

import gymnasium

from environments.rules import KUAISHOU, TAOBAO, register_catalogue

register_catalogue(KUAISHOU)
gymnasium.register(
    TAOBAO,
    entry_point="environments.VirtualTaobao.gym:TaobaoEnv",
    vector_entry_point="environments.VirtualTaobao.gym:TaobaoVectorEnv",
)
