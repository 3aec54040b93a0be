# The study behind the two folders beside this file. They are in format 1, and are never written again.
name: stored
algorithm: ars
env: CartPole-v1
timesteps: 500
params:
  policy: LinearPolicy
  n_delta: {low: 1, high: 3}
  delta_std: {low: 0.01, high: 1, log: true}
compare:
  common: {}
search: {runs: 8}
evaluation: {episodes: 2, checkpoints: 2}
test: {seeds: 2}
