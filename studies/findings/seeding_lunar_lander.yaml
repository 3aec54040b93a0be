description: At RL Zoo's settings, does ARS learn faster on LunarLanderContinuous if its candidates share a seed?
algorithm: ars
env: LunarLanderContinuous-v3
timesteps: 400_000  # the Zoo trains for 2,000,000

params:  # RL Zoo's entry
  policy: MlpPolicy
  normalize: {norm_obs: true, norm_reward: false}
  policy_kwargs: {net_arch: [16]}
  zero_policy: false
  learning_rate: 0.018
  delta_std: 0.1
  n_delta: 4
  n_top: 1

compare:
  independent: {params: {seeding: independent}}
  common: {params: {seeding: common}}

evaluation:
  episodes: 25
test:
  seeds: 8
