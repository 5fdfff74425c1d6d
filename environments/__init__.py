"""VirtualTaobao, KuaishouEnv and CoatEnv. Importing this package registers them with Gymnasium."""

import gymnasium

from environments.rules import COAT, KUAISHOU, TAOBAO, register_catalogue

register_catalogue(KUAISHOU)
register_catalogue(COAT)
gymnasium.register(
    TAOBAO,
    entry_point="environments.VirtualTaobao.gym:TaobaoEnv",
    vector_entry_point="environments.VirtualTaobao.gym:TaobaoVectorEnv",
)
