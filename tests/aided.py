"""Environments inside the wrappers that help training, and VecEnvs. They import nothing of tuner."""

from types import SimpleNamespace

import gymnasium as gym
import habits
import numpy as np
from gymnasium import spaces, wrappers
from habits import Clock
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize


class Wages(Clock):
    """Twelve steps that pay 50 each."""

    def pay(self, action):
        return 50.0


class Arcade(Clock):
    """Three lives of four steps, which pay 5 each. A game is worth 60."""

    def __init__(self):
        super().__init__()
        self.ale = SimpleNamespace(lives=lambda: 3 - self.clock[0] // 4)

    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        return observation, 5.0, *ends, {"lives": self.ale.lives()}


class AtariPreprocessing(gym.Wrapper):
    """Ends an episode with each life, as Gymnasium's can. That one needs an emulator."""

    def __init__(self, env):
        super().__init__(env)
        self.terminal_on_life_loss = True

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        has_lost_life = self.terminal_on_life_loss and info["lives"] < 3
        return observation, reward, terminated or has_lost_life, truncated, info


def one_life():
    return Monitor(AtariPreprocessing(Arcade()))


def doubled(env):
    return wrappers.TransformReward(env, lambda reward: 2 * reward)


def clipped(env):
    return wrappers.TransformReward(env, lambda reward: np.clip(reward, -10, 10))


STACKS = {  # each with the true return of an episode
    "normalised": (lambda: wrappers.NormalizeReward(Wages()), 600),
    "normalised and clipped": (lambda: clipped(wrappers.NormalizeReward(Wages())), 600),
    "normalised and doubled": (lambda: doubled(wrappers.NormalizeReward(doubled(Wages()))), 2400),
    "normalised inside a Monitor": (lambda: Monitor(wrappers.NormalizeReward(Wages())), 600),
    "clipped inside a Monitor": (lambda: Monitor(ClipRewardEnv(Wages())), 600),
    "normalised and clipped later": (lambda: clipped(gym.Wrapper(wrappers.NormalizeReward(Wages()))), 600),
    "clipped by the user": (lambda: clipped(Wages()), 120),
    "doubled outside a Monitor": (lambda: doubled(Monitor(Wages(), allow_early_resets=False)), 600),
    "lives": (lambda: ClipRewardEnv(EpisodicLifeEnv(Arcade())), 60),
    "lives outside a Monitor": (lambda: ClipRewardEnv(EpisodicLifeEnv(Monitor(Arcade()))), 60),
    "lives inside a Monitor": (lambda: Monitor(ClipRewardEnv(EpisodicLifeEnv(Arcade()))), 60),
}


def stack(name):
    return STACKS[name][0]()


class Oven(gym.Env):
    """Match a temperature that is shown in kelvin, so that nothing is learnt without a normaliser."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.wanted = self.np_random.uniform(-1, 1)
        return np.float32([450 + 20 * self.wanted]), {}

    def step(self, action):
        self.t += 1
        return np.float32([450 + 20 * self.wanted]), -abs(float(action[0]) - self.wanted), self.t >= 8, False, {}


def oven(outside=""):
    env = wrappers.NormalizeObservation(Oven())
    if outside == "clip":
        return wrappers.TransformObservation(env, lambda seen: np.clip(seen, -1.2, 1.2), None)
    return wrappers.FrameStackObservation(env, 2) if outside == "frames" else env


gym.register("Oven-v0", entry_point=oven)


class Tally(gym.Env):
    """It shows a count as an integer, and pays 1 for telling whether that is above 4."""

    observation_space = spaces.Box(0, 9, (1,), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def show(self):
        self.count = self.np_random.integers(10)
        return np.uint8([self.count])

    def step(self, action):
        paid = float(action == (self.count > 4))
        self.t += 1
        return self.show(), paid, self.t >= 20, False, {}


class Dose(Clock):
    """Its actions are a Box of integers, and the best one is 0.5."""

    action_space = spaces.Box(-3, 3, (1,), np.int64)

    def pay(self, action):
        return -abs(float(action[0]) - 0.5)


class Harbour(gym.Env):
    """Lying still at the quay for 10 steps pays the bonus, which random actions never do."""

    observation_space = spaces.Box(-3, 3, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, bonus=10.0):
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0.6, 1) * self.np_random.choice([-1, 1])
        self.still = 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x = float(np.clip(self.x + 0.3 * action[0], -3, 3))
        self.still = self.still + 1 if abs(self.x) < 0.05 else 0
        return np.float32([self.x]), self.bonus * (self.still >= 10) - abs(self.x), self.still >= 10, False, {}


class Switchback(gym.Env):
    """Sutton and Barto's short corridor (example 13.1), in which no deterministic policy reaches the goal."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        goes_right = bool(action) != (self.cell == 1)
        self.cell = self.cell + 1 if goes_right else max(self.cell - 1, 0)
        return np.ones(1, np.float32), -1.0, self.cell == 3, False, {}


class Screen(Clock):
    observation_space = spaces.Box(0, 255, (40, 40, 1), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((40, 40, 1), np.uint8), {}

    def step(self, action):
        return np.full((40, 40, 1), self.clock[0], np.uint8), *super().step(action)[1:]


class BadGoodbye(Clock):
    def close(self):
        raise RuntimeError("there is no window to destroy")


class Batched(VecEnv):
    """A simulator that has only what SB3 calls. Slot 0 has episodes of 1 step, and slot 1 of 9. Each step pays 1."""

    def __init__(self):
        self.num_envs = 2
        self.observation_space = spaces.Box(0, 9, (1,))
        self.action_space = spaces.Discrete(2)

    def reset(self):
        self.t = np.zeros(2)
        return np.zeros((2, 1), np.float32)

    def step_async(self, actions):
        pass

    def step_wait(self):
        self.t += 1
        dones = self.t == [1, 9]
        self.t[dones] = 0
        return np.float32(self.t[:, None]), np.ones(2, np.float32), dones, [{"cost": 2}, {"cost": 2}]

    def close(self):
        pass

    def unsupported(self, *arguments, **options):
        raise NotImplementedError

    seed = get_attr = set_attr = env_method = env_is_wrapped = unsupported


def vector(slot="Boat", processes=False, normalized=False):
    make = STACKS[slot][0] if slot in STACKS else globals().get(slot) or getattr(habits, slot)
    slots = SubprocVecEnv([make] * 2, "fork") if processes else DummyVecEnv([make] * 2)
    return VecNormalize(slots) if normalized else slots


def harbours(bonus=10.0):
    return DummyVecEnv([lambda: wrappers.TimeLimit(Harbour(bonus), 30)])


def ovens(normalized):
    slots = DummyVecEnv([Oven] * 2)
    return VecNormalize(slots, norm_reward=False) if normalized else slots


class NormalizeObservation(gym.ObservationWrapper):
    """It shares only its name with Gymnasium's."""

    def observation(self, observation):
        return observation / 100
