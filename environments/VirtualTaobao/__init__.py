"""VirtualTaobao (Shi et al., AAAI 2019): simulated shoppers, ranked for by 27 weights."""
