"""The fast engine. SB3 makes the model, compiled kernels train it, and the result goes back into the model.

ARS, PPO and evaluation reach an environment only through `lanes.Lanes`.
"""
