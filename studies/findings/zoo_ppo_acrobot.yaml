description: Does PPO with RL Zoo's settings reach the published score on Acrobot?
algorithm: ppo
env: Acrobot-v1
timesteps: 1_000_000

params:  # RL Zoo's entry
  normalize: true
  n_envs: 16
  policy: MlpPolicy
  seeding: independent
  n_steps: 256
  gae_lambda: 0.94
  gamma: 0.99
  n_epochs: 4
  ent_coef: 0.0

test:
  seeds: 20
