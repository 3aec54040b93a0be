description: At RL Zoo's settings, does ARS learn faster on Swimmer if its candidates share a seed?
algorithm: ars
env: Swimmer-v5
timesteps: 200_000  # the Zoo trains for 2,000,000

params:  # RL Zoo's entry for Swimmer-v4
  policy: LinearPolicy
  learning_rate: 0.02
  delta_std: 0.01
  n_delta: 1
  n_top: 1

compare:
  independent: {params: {seeding: independent}}
  common: {params: {seeding: common}}

evaluation:
  episodes: 10
test:
  seeds: 8
