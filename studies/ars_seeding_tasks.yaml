description: Which seeding scheme trains ARS best, with one setting for several tasks?
algorithm: ars

tasks:
  pendulum: {env: Pendulum-v1, timesteps: 6e5}
  cartpole: {env: CartPole-v1, timesteps: 8e4}
  mountain_car: {env: MountainCarContinuous-v0, timesteps: 3e5}
  acrobot: {env: Acrobot-v1, timesteps: 1e5, held_out: true}

params:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [16]}
  zero_policy: false
  normalize: {norm_obs: true, norm_reward: false}
  learning_rate: {low: 3e-3, high: 0.5, log: true}
  delta_std: {low: 0.01, high: 0.6, log: true}
  n_delta: {low: 2, high: 8, log: true}  # so that CartPole's timesteps hold ten iterations
  top_fraction: {low: 0.1, high: 1.0}

baseline:  # sb3-contrib's defaults
  params: {seeding: independent}

compare:
  independent: {params: {seeding: independent}}
  paired: {params: {seeding: paired}}
  common: {params: {seeding: common}}
  fixed: {params: {seeding: fixed}}

search:
  runs: 36
  repeats: 7  # so that the verdicts are about the schemes, and not about the luck of one search
evaluation:
  episodes: 20
test:
  seeds: 7
