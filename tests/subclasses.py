"""Subclasses of stock algorithms, as a researcher writes them."""

from stable_baselines3 import PPO, SAC


class MyPPO(PPO):
    def __init__(self, *args, bonus: float = 0.5, **kwargs):
        super().__init__(*args, **kwargs)
        self.bonus = bonus


class Narrow(PPO):
    def __init__(self, policy, env, learning_rate=3e-4, seed=None, device="auto"):
        super().__init__(policy, env, learning_rate, n_steps=64, seed=seed, device=device)


class MySAC(SAC):
    pass
