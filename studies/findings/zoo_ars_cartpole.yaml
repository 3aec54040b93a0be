description: Does ARS with RL Zoo's settings reach the published score on CartPole, and does tuning beat them?
algorithm: ars
env: CartPole-v1
timesteps: 50_000

params:
  policy: LinearPolicy
  learning_rate: {low: 0.003, high: 0.3, log: true}
  delta_std: {low: 0.005, high: 0.5, log: true}
  n_delta: {low: 1, high: 8, log: true}
  top_fraction: {low: 0.1, high: 1.0}

baseline:  # RL Zoo's entry
  params: {seeding: independent, n_delta: 2}

test:
  seeds: 50
