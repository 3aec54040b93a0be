"""The fast engine trains an SB3 model in compiled kernels.

SB3 makes the model, the kernels train it, and the result goes back into the model. ARS, PPO and
evaluation reach an environment only through `lanes.Lanes`. A run with callbacks or a VecEnv keeps
SB3's own loop instead, and `hosted` puts the kernels into that.
"""
