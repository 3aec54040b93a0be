description: Does PPO with RL Zoo's settings reach the published score on Pendulum, and does tuning beat them?
algorithm: ppo
env: Pendulum-v1
timesteps: 100_000

params:
  n_envs: 4
  policy: MlpPolicy
  use_sde: true
  sde_sample_freq: 4
  learning_rate: {low: 1.0e-05, high: 0.003, log: true}
  n_steps: {low: 8, high: 2048, log: true}
  batch_size: {low: 32, high: 512, log: true}
  n_epochs: {low: 3, high: 20}
  gamma: {low: 0.9, high: 0.9999, log: near_one}
  gae_lambda: {low: 0.8, high: 1.0}
  clip_range: {low: 0.1, high: 0.4}
  ent_coef: {low: 0.0, high: 0.01}

baseline:  # RL Zoo's entry
  params: {seeding: independent, n_steps: 1024, gae_lambda: 0.95, gamma: 0.9, n_epochs: 10, ent_coef: 0.0, learning_rate: 0.001, clip_range: 0.2}

search:
  runs: 60
test:
  seeds: 20
