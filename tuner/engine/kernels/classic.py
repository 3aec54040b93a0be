"""Gymnasium's five classic-control environments.

Each `step` takes the state, the action and the environment's one keyword argument. It gives the next state, the reward
and whether the episode has ended. `start` takes four uniform numbers.
"""

from collections.abc import Callable
from math import pi
from typing import Any, NamedTuple

from tuner.engine.kernels.functions import clip, sin_cos, wrap
from tuner.engine.kernels.vectors import DOUBLE, SINGLE, Vector, where

State = list[Vector]
Stepped = tuple[State, Vector, Vector]


class Physics(NamedTuple):
    rows: int  # of the state
    start: Callable[[State], State]
    step: Callable[[State, Vector, Vector], Stepped]
    observe: Callable[[State], State] = list


def _with_sines(angle: Vector, speed: Vector) -> State:
    """Both the observation and the next step need them."""
    return [angle, speed, *sin_cos(angle)]


def _pendulum(state: State, action: Vector, g: Vector) -> Stepped:
    angle, speed, sine, _ = state
    torque, tilt = clip(action.to(DOUBLE), -2, 2), wrap(angle)
    reward = -(tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque)
    speed = clip(speed + (1.5 * g * sine + (3 * torque).to(SINGLE)) * 0.05, -8, 8)
    return _with_sines(angle + speed * 0.05, speed), reward, angle < angle  # a vector of False: it never terminates


def _cartpole(state: State, action: Vector, sutton_barto: Vector) -> Stepped:
    x, speed, angle, spin = state
    sine, cosine = sin_cos(angle)
    push = (20 * action - 10 + 0.05 * spin * spin * sine) / 1.1
    turning = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * cosine * cosine))
    x, speed = x + 0.02 * speed, speed + 0.02 * (push - 0.05 / 1.1 * turning * cosine)
    angle, spin = angle + 0.02 * spin, spin + 0.02 * turning
    fallen = (abs(x) > 2.4) | (abs(angle) > 12 * 2 * pi / 360)
    return [x, speed, angle, spin], where(sutton_barto > 0, -1.0 * fallen, 1), fallen


def _acrobot(state: State, action: Vector, _: Vector) -> Stepped:
    """One Runge-Kutta step of 0.2 s."""
    trial = following = state
    for weight, ahead in ((1 / 6, 0.1), (1 / 3, 0.1), (1 / 3, 0.2), (1 / 6, 0.0)):
        slopes = [*trial[2:], *_acrobot_accelerations(trial, action.to(DOUBLE) - 1)]
        following = [each + 0.2 * weight * slope for each, slope in zip(following, slopes, strict=True)]
        trial = [each + ahead * slope for each, slope in zip(state, slopes, strict=True)]
    first, second = wrap(following[0]), wrap(following[1])
    is_up = -sin_cos(first)[1] - sin_cos(first + second)[1] > 1
    return [first, second, clip(following[2], -4 * pi, 4 * pi), clip(following[3], -9 * pi, 9 * pi)], is_up - 1.0, is_up


def _acrobot_accelerations(state: State, torque: Vector) -> State:
    """The equations of Sutton and Barto's book, with the links' masses and lengths of 1 put in."""
    (sin1, cos1), (sin2, cos2), spin1, spin2 = sin_cos(state[0]), sin_cos(state[1]), state[2], state[3]
    d1, d2 = 3.5 + cos2, 1.25 + 0.5 * cos2
    phi2 = 4.9 * (sin1 * cos2 + cos1 * sin2)
    phi1 = -(0.5 * spin2 + spin1) * spin2 * sin2 + 14.7 * sin1 + phi2
    second = (torque + d2 / d1 * phi1 - 0.5 * spin1 * spin1 * sin2 - phi2) / (1.25 - d2 * d2 / d1)
    return [-(d2 * second + phi1) / d1, second]


def _drive(state: State, push: Vector, goal: float, goal_speed: Vector) -> tuple[State, Vector]:
    x, speed = state
    speed = clip(speed + push - 0.0025 * sin_cos(3 * x)[1], -0.07, 0.07)
    x = clip(x + speed, -1.2, 0.6)
    speed = where((x <= -1.2) & (speed < 0), 0, speed)
    return [x, speed], (x >= goal) & (speed >= goal_speed)


def _mountain_car(state: State, action: Vector, goal_speed: Vector) -> Stepped:
    state, arrived = _drive(state, 0.001 * (action.to(DOUBLE) - 1), 0.5, goal_speed)
    return state, where(arrived, -1, -1), arrived  # a vector of -1


def _continuous_car(state: State, action: Vector, goal_speed: Vector) -> Stepped:
    state, arrived = _drive(state, 0.0015 * clip(action.to(DOUBLE), -1, 1), 0.45, goal_speed)
    return state, 100.0 * arrived - 0.1 * (action * action).to(DOUBLE), arrived


def _in_the_valley(drawn: Any) -> State:
    return [0.2 * drawn[0] - 0.6, 0 * drawn[1]]


PENDULUM = Physics(
    4,
    lambda drawn: _with_sines((2 * drawn[0] - 1) * pi, 2 * drawn[1] - 1),
    _pendulum,
    lambda state: [state[3], state[2], state[1]],
)
CARTPOLE = Physics(4, lambda drawn: [0.1 * each - 0.05 for each in drawn], _cartpole)
ACROBOT = Physics(
    4,
    lambda drawn: [(0.2 * each - 0.1).to(SINGLE) for each in drawn],
    _acrobot,
    lambda state: [*sin_cos(state[0])[::-1], *sin_cos(state[1])[::-1], *state[2:]],
)
MOUNTAIN_CAR, CONTINUOUS_CAR = Physics(2, _in_the_valley, _mountain_car), Physics(2, _in_the_valley, _continuous_car)
