"""KuaishouEnv: real users' responses to every video of a catalogue, from KuaiRec (Gao et al., CIKM 2022)."""
