"""Gymnasium's five classic-control environments, for both algorithms.

A state is float64 [STATE_ROWS, lane], an observation float64 [size, lane] with float32 values, and an action
float32 [lane], which holds the index if the action is discrete.
"""

from math import pi
from typing import NamedTuple

from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import loop, part, scalar
from tuner.engine.kernels.functions import clip, sin_cos, wrap
from tuner.engine.kernels.generator import first_uniforms

PENDULUM, CARTPOLE, ACROBOT, MOUNTAIN_CAR, CONTINUOUS_CAR = range(5)
STATE_ROWS = 16  # 4 for the state, and the others as scratch


class Dynamics(NamedTuple):
    kind: int
    option: float  # the one keyword argument that it has: g, sutton_barto_reward or goal_velocity
    time_limit: int


@part
def reset(env: Dynamics, seed: int, state: NDArray, lane: int) -> None:
    drawn = first_uniforms(seed)
    for i in range(4):
        if env.kind == PENDULUM:
            state[i, lane] = (2 * drawn[i] - 1) * (pi if i == 0 else 1.0)
        elif env.kind == CARTPOLE:
            state[i, lane] = 0.1 * drawn[i] - 0.05
        elif env.kind == ACROBOT:
            state[i, lane] = float32(0.2 * drawn[i] - 0.1)
        else:
            state[i, lane] = 0.2 * drawn[i] - 0.6 if i == 0 else 0.0


@loop
def observe(env: Dynamics, state: NDArray, observation: NDArray) -> None:
    """Each angle as its cosine and sine, then the rest of the state."""
    angles = 1 if env.kind == PENDULUM else 2 if env.kind == ACROBOT else 0
    for i in range(angles):
        for lane in range(state.shape[1]):
            sine, cosine = sin_cos(state[i, lane])
            observation[2 * i, lane], observation[2 * i + 1, lane] = float32(cosine), float32(sine)
    for i in range(2 * angles, len(observation)):
        for lane in range(state.shape[1]):
            observation[i, lane] = float32(state[i - angles, lane])


@loop
def step(env: Dynamics, state: NDArray, action: NDArray, reward: NDArray, terminated: NDArray) -> None:
    if env.kind == PENDULUM:
        _pendulum(env.option, state[0], state[1], action, reward)
    elif env.kind == CARTPOLE:
        _cartpole(env.option, state, action, reward, terminated)
    elif env.kind == ACROBOT:
        _acrobot(state, action, reward, terminated)
    else:
        _mountain_car(env.kind == CONTINUOUS_CAR, env.option, state[0], state[1], action, reward, terminated)


@loop
def _pendulum(g: float, angle: NDArray, speed: NDArray, action: NDArray, reward: NDArray) -> None:
    for lane in range(len(action)):
        torque = clip(action[lane], -2.0, 2.0)
        reward[lane] = -(wrap(angle[lane]) ** 2 + 0.1 * speed[lane] ** 2 + 0.001 * torque**2)
        acceleration = 1.5 * g * sin_cos(angle[lane])[0] + float32(3 * torque)
        speed[lane] = clip(speed[lane] + acceleration * 0.05, -8.0, 8.0)
        angle[lane] += speed[lane] * 0.05


@loop
def _cartpole(sutton_barto: float, state: NDArray, action: NDArray, reward: NDArray, terminated: NDArray) -> None:
    x, speed, angle, spin = state[0], state[1], state[2], state[3]
    for lane in range(len(action)):
        sine, cosine = sin_cos(angle[lane])
        push = (20 * action[lane] - 10 + 0.05 * spin[lane] ** 2 * sine) / 1.1
        turning = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * cosine**2))
        x[lane] += 0.02 * speed[lane]
        speed[lane] += 0.02 * (push - 0.05 / 1.1 * turning * cosine)
        angle[lane] += 0.02 * spin[lane]
        spin[lane] += 0.02 * turning
    for lane in range(len(action)):
        terminated[lane] = (abs(x[lane]) > 2.4) | (abs(angle[lane]) > 12 * 2 * pi / 360)
        reward[lane] = -1.0 * terminated[lane] if sutton_barto else 1.0


@loop
def _acrobot(state: NDArray, action: NDArray, reward: NDArray, terminated: NDArray) -> None:
    """One Runge-Kutta step of 0.2 s."""
    trial, following, slope = state[4:8], state[8:12], state[12:]
    for i in range(4):
        for lane in range(len(action)):
            trial[i, lane] = following[i, lane] = state[i, lane]
    for weight, ahead in ((1 / 6, 0.1), (1 / 3, 0.1), (1 / 3, 0.2), (1 / 6, 0.0)):
        for lane in range(len(action)):
            slope[0, lane], slope[1, lane] = trial[2, lane], trial[3, lane]
            slope[2, lane], slope[3, lane] = _acrobot_accelerations(
                trial[0, lane], trial[1, lane], trial[2, lane], trial[3, lane], action[lane] - 1.0
            )
        for i in range(4):
            for lane in range(len(action)):
                following[i, lane] += 0.2 * weight * slope[i, lane]
                trial[i, lane] = state[i, lane] + ahead * slope[i, lane]
    for lane in range(len(action)):
        state[0, lane], state[1, lane] = wrap(following[0, lane]), wrap(following[1, lane])
        state[2, lane] = clip(following[2, lane], -4 * pi, 4 * pi)
        state[3, lane] = clip(following[3, lane], -9 * pi, 9 * pi)
        terminated[lane] = -sin_cos(state[0, lane])[1] - sin_cos(state[0, lane] + state[1, lane])[1] > 1
        reward[lane] = terminated[lane] - 1.0


@scalar
def _acrobot_accelerations(a1: float, a2: float, spin1: float, spin2: float, torque: float) -> tuple[float, float]:
    """The equations of Sutton and Barto's book, with the links' masses and lengths of 1 put in."""
    (sin1, cos1), (sin2, cos2) = sin_cos(a1), sin_cos(a2)
    d1, d2 = 3.5 + cos2, 1.25 + 0.5 * cos2
    phi2 = 4.9 * (sin1 * cos2 + cos1 * sin2)
    phi1 = -(0.5 * spin2 + spin1) * spin2 * sin2 + 14.7 * sin1 + phi2
    second = (torque + d2 / d1 * phi1 - 0.5 * spin1**2 * sin2 - phi2) / (1.25 - d2**2 / d1)
    return -(d2 * second + phi1) / d1, second


@loop
def _mountain_car(
    continuous: bool, goal_speed: float, x: NDArray, speed: NDArray, action: NDArray, reward: NDArray, done: NDArray
) -> None:
    for lane in range(len(action)):
        push = 0.0015 * clip(action[lane], -1.0, 1.0) if continuous else 0.001 * (action[lane] - 1.0)
        moving = clip(speed[lane] + push - 0.0025 * sin_cos(3 * x[lane])[1], -0.07, 0.07)
        x[lane] = clip(x[lane] + moving, -1.2, 0.6)
        speed[lane] = 0.0 if (x[lane] == -1.2) & (moving < 0) else moving
    for lane in range(len(action)):
        done[lane] = (x[lane] >= (0.45 if continuous else 0.5)) & (speed[lane] >= goal_speed)
        reward[lane] = 100.0 * done[lane] - 0.1 * action[lane] ** 2 if continuous else -1.0
