description: Does ARS with RL Zoo's settings reach the published score on Swimmer?
algorithm: ars
env: Swimmer-v5
timesteps: 2_000_000

params:  # RL Zoo's entry for Swimmer-v4
  policy: LinearPolicy
  seeding: independent
  learning_rate: 0.02
  delta_std: 0.01
  n_delta: 1
  n_top: 1

evaluation:
  episodes: 10
test:
  seeds: 8
