description: A study of a few seconds, to see that everything is installed.
algorithm: ars
env: CartPole-v1
timesteps: 2e4

params:
  policy: LinearPolicy
  n_delta: 2
  learning_rate: {low: 3e-3, high: 0.3, log: true}
  delta_std: {low: 0.01, high: 0.5, log: true}

search:
  runs: 12
evaluation:
  episodes: 5
test:
  seeds: 10
