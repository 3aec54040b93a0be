description: Which seeding scheme trains ARS best on Pendulum, over repeated searches?
algorithm: ars
env: Pendulum-v1
timesteps: 1e6

params:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [16]}
  zero_policy: false
  normalize: {norm_obs: true, norm_reward: false}
  learning_rate: {low: 3e-3, high: 1.0, log: true}
  delta_std: {low: 0.01, high: 1.0, log: true}
  n_delta: {low: 2, high: 32, log: true}
  top_fraction: {low: 0.1, high: 1.0}

baseline: null
compare:
  independent: {params: {seeding: independent}}
  averaged: {params: {seeding: independent, n_eval_episodes: {low: 2, high: 8}}}
  paired: {params: {seeding: paired}}
  common: {params: {seeding: common}}
  fixed: {params: {seeding: fixed}}

search:
  runs: 40
  repeats: 24
evaluation:
  episodes: 25
test:
  seeds: 6
