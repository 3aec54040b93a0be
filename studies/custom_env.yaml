description: ARS lands a drone in an unknown wind. The environment is in windy_drone.py, beside this file.
algorithm: ars
env:
  id: windy_drone:WindyDrone-v0
  kwargs: {max_wind: 1.0}
timesteps: 4e4

params:
  policy: LinearPolicy
  seeding: common
  learning_rate: {low: 3e-3, high: 1.0, log: true}
  delta_std: {low: 0.01, high: 1.0, log: true}
  n_delta: {low: 1, high: 16, log: true}
  top_fraction: {low: 0.1, high: 1.0}

baseline:  # sb3-contrib's defaults, with a new wind for every episode
  params: {seeding: independent}

search:
  runs: 60
test:
  seeds: 20
  variants:
    storm: {max_wind: 1.8}
