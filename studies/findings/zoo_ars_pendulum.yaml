description: Does ARS with RL Zoo's settings reach the published score on Pendulum, and does tuning beat them?
algorithm: ars
env: Pendulum-v1
timesteps: 2_000_000

params:
  policy: MlpPolicy
  normalize: {norm_obs: true, norm_reward: false}
  policy_kwargs: {net_arch: [16]}
  zero_policy: false
  learning_rate: {low: 0.003, high: 0.3, log: true}
  delta_std: {low: 0.005, high: 0.5, log: true}
  n_delta: {low: 1, high: 66, log: true}
  top_fraction: {low: 0.1, high: 1.0}

baseline:  # RL Zoo's entry
  params: {seeding: independent, learning_rate: 0.018, n_delta: 4, n_top: 1, delta_std: 0.1}

test:
  seeds: 50
