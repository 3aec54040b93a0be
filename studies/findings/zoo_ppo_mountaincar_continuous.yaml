description: Does PPO with RL Zoo's settings reach the published score on MountainCarContinuous, and does tuning beat them?
algorithm: ppo
env: MountainCarContinuous-v0
timesteps: 20_000

params:
  normalize: true
  n_envs: 1
  policy: MlpPolicy
  max_grad_norm: 5.0
  vf_coef: 0.19
  use_sde: true
  policy_kwargs: {log_std_init: -3.29, ortho_init: false}
  learning_rate: {low: 1.0e-05, high: 0.003, log: true}
  n_steps: {low: 8, high: 1250, log: true}
  batch_size: {low: 32, high: 512, log: true}
  n_epochs: {low: 3, high: 20}
  gamma: {low: 0.9, high: 0.9999, log: near_one}
  gae_lambda: {low: 0.8, high: 1.0}
  clip_range: {low: 0.1, high: 0.4}
  ent_coef: {low: 0.0, high: 0.01}

baseline:  # RL Zoo's entry
  params: {seeding: independent, batch_size: 256, n_steps: 8, gamma: 0.9999, learning_rate: 7.77e-05, ent_coef: 0.00429, clip_range: 0.1, n_epochs: 10, gae_lambda: 0.9}

search:
  runs: 60
test:
  seeds: 50
