description: Does ARS with RL Zoo's settings reach the published score on Hopper?
algorithm: ars
env: Hopper-v5
timesteps: 7_000_000

params:  # RL Zoo's entry for Hopper-v4
  policy: LinearPolicy
  alive_bonus_offset: -1.0
  normalize: {norm_obs: true, norm_reward: false}
  seeding: independent
  learning_rate: 0.01
  delta_std: 0.025
  n_delta: 8
  n_top: 4

evaluation:
  episodes: 20
test:
  seeds: 8
