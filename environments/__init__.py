"""VirtualTaobao and KuaishouEnv. Importing this package registers them with Gymnasium."""

import gymnasium

from environments.rules import KUAISHOU, TAOBAO

gymnasium.register(
    TAOBAO,
    entry_point="environments.VirtualTaobao.gym:TaobaoEnv",
    vector_entry_point="environments.VirtualTaobao.gym:TaobaoVectorEnv",
)
gymnasium.register(
    KUAISHOU,
    entry_point="environments.KuaishouRec.gym:KuaishouEnv",
    vector_entry_point="environments.KuaishouRec.gym:KuaishouVectorEnv",
)
