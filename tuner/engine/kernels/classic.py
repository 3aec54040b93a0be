"""This is the physics of Gymnasium's five classic-control environments, on vectors of lanes."""

from collections.abc import Callable
from math import pi
from typing import NamedTuple

from tuner.engine.kernels.functions import clip, sin_cos, wrap
from tuner.engine.kernels.vectors import DOUBLE, SINGLE, Vector, where

State = list[Vector]
Stepped = tuple[State, Vector, Vector]  # the next state, the reward, and whether it has terminated


class Physics(NamedTuple):
    """An environment's physics says how its state starts, steps and is observed."""

    rows: int  # of the state
    # It takes four uniform numbers in [0, 1).
    start: Callable[[list[Vector]], State]
    # It takes the state, the action and the environment's one keyword argument.
    step: Callable[[State, Vector, Vector], Stepped]
    observe: Callable[[State], list[Vector]] = list


# Pendulum


def _pendulum_state(angle: Vector, speed: Vector) -> State:
    """Make a state with the sine and cosine, which the observation and the next step both need."""
    sine, cosine = sin_cos(angle)
    return [angle, speed, sine, cosine]


def _start_pendulum(uniforms: list[Vector]) -> State:
    angle = (2 * uniforms[0] - 1) * pi
    speed = 2 * uniforms[1] - 1
    return _pendulum_state(angle, speed)


def _step_pendulum(state: State, action: Vector, g: Vector) -> Stepped:
    angle, speed, sine, _ = state
    torque = clip(action.to(DOUBLE), -2, 2)
    tilt = wrap(angle)
    reward = -(tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque)
    acceleration = 1.5 * g * sine + (3 * torque).to(SINGLE)
    speed = clip(speed + acceleration * 0.05, -8, 8)
    next_state = _pendulum_state(angle + speed * 0.05, speed)
    terminated = angle < angle  # a vector of False: it never terminates
    return next_state, reward, terminated


def _observe_pendulum(state: State) -> list[Vector]:
    _, speed, sine, cosine = state
    return [cosine, sine, speed]


PENDULUM = Physics(4, _start_pendulum, _step_pendulum, _observe_pendulum)


# CartPole


def _start_cartpole(uniforms: list[Vector]) -> State:
    return [0.1 * uniform - 0.05 for uniform in uniforms]


def _step_cartpole(state: State, action: Vector, sutton_barto: Vector) -> Stepped:
    position, speed, angle, spin = state
    sine, cosine = sin_cos(angle)
    push = (20 * action - 10 + 0.05 * spin * spin * sine) / 1.1
    turning = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * cosine * cosine))
    position = position + 0.02 * speed
    acceleration = push - 0.05 / 1.1 * turning * cosine
    speed = speed + 0.02 * acceleration
    angle = angle + 0.02 * spin
    spin = spin + 0.02 * turning
    has_fallen = (abs(position) > 2.4) | (abs(angle) > 12 * 2 * pi / 360)
    reward = where(sutton_barto > 0, -1.0 * has_fallen, 1)
    return [position, speed, angle, spin], reward, has_fallen


CARTPOLE = Physics(4, _start_cartpole, _step_cartpole)


# Acrobot

# The weight of each stage's slopes, and how many seconds ahead the next stage looks with them.
_RUNGE_KUTTA = ((1 / 6, 0.1), (1 / 3, 0.1), (1 / 3, 0.2), (1 / 6, 0.0))


def _start_acrobot(uniforms: list[Vector]) -> State:
    return [(0.2 * uniform - 0.1).to(SINGLE) for uniform in uniforms]


def _step_acrobot(state: State, action: Vector, _: Vector) -> Stepped:
    """Take one Runge-Kutta step of 0.2 s."""
    stage = state
    next_state = state
    for weight, ahead in _RUNGE_KUTTA:
        torque = action.to(DOUBLE) - 1
        slopes = stage[2:] + _acrobot_accelerations(stage, torque)
        next_state = _moved(next_state, slopes, 0.2 * weight)
        stage = _moved(state, slopes, ahead)
    angle1 = wrap(next_state[0])
    angle2 = wrap(next_state[1])
    height = -_cos(angle1) - _cos(angle1 + angle2)
    is_up = height > 1
    spin1 = clip(next_state[2], -4 * pi, 4 * pi)
    spin2 = clip(next_state[3], -9 * pi, 9 * pi)
    reward = is_up - 1.0
    return [angle1, angle2, spin1, spin2], reward, is_up


def _moved(state: State, slopes: list[Vector], seconds: float) -> State:
    return [value + seconds * slope for value, slope in zip(state, slopes, strict=True)]


def _cos(angle: Vector) -> Vector:
    return sin_cos(angle)[1]


def _acrobot_accelerations(state: State, torque: Vector) -> list[Vector]:
    """Give the two joints' angular accelerations.

    These are the equations of Sutton and Barto's book, with the links' masses and lengths of 1 put in.
    """
    angle1, angle2, spin1, spin2 = state
    sin1, cos1 = sin_cos(angle1)
    sin2, cos2 = sin_cos(angle2)
    d1 = 3.5 + cos2
    d2 = 1.25 + 0.5 * cos2
    phi2 = 4.9 * (sin1 * cos2 + cos1 * sin2)
    phi1 = -(0.5 * spin2 + spin1) * spin2 * sin2 + 14.7 * sin1 + phi2
    net_torque = torque + d2 / d1 * phi1 - 0.5 * spin1 * spin1 * sin2 - phi2
    acceleration2 = net_torque / (1.25 - d2 * d2 / d1)
    acceleration1 = -(d2 * acceleration2 + phi1) / d1
    return [acceleration1, acceleration2]


def _observe_acrobot(state: State) -> list[Vector]:
    angle1, angle2, spin1, spin2 = state
    sin1, cos1 = sin_cos(angle1)
    sin2, cos2 = sin_cos(angle2)
    return [cos1, sin1, cos2, sin2, spin1, spin2]


ACROBOT = Physics(4, _start_acrobot, _step_acrobot, _observe_acrobot)


# The two mountain cars


def _start_car(uniforms: list[Vector]) -> State:
    position = 0.2 * uniforms[0] - 0.6
    speed = 0 * uniforms[1]  # a vector of 0
    return [position, speed]


def _drive(state: State, push: Vector, goal: float, goal_speed: Vector) -> tuple[State, Vector]:
    """Give a car's next state, and whether it has arrived."""
    position, speed = state
    speed = clip(speed + push - 0.0025 * _cos(3 * position), -0.07, 0.07)
    position = clip(position + speed, -1.2, 0.6)
    hits_wall = (position <= -1.2) & (speed < 0)
    speed = where(hits_wall, 0, speed)
    has_arrived = (position >= goal) & (speed >= goal_speed)
    return [position, speed], has_arrived


def _step_mountain_car(state: State, action: Vector, goal_speed: Vector) -> Stepped:
    push = 0.001 * (action.to(DOUBLE) - 1)
    next_state, has_arrived = _drive(state, push, 0.5, goal_speed)
    reward = where(has_arrived, -1, -1)  # a vector of -1
    return next_state, reward, has_arrived


def _step_continuous_car(state: State, action: Vector, goal_speed: Vector) -> Stepped:
    push = 0.0015 * clip(action.to(DOUBLE), -1, 1)
    next_state, has_arrived = _drive(state, push, 0.45, goal_speed)
    reward = 100.0 * has_arrived - 0.1 * (action * action).to(DOUBLE)
    return next_state, reward, has_arrived


MOUNTAIN_CAR = Physics(2, _start_car, _step_mountain_car)
CONTINUOUS_CAR = Physics(2, _start_car, _step_continuous_car)
