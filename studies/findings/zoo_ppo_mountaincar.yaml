description: Does PPO with RL Zoo's settings reach the published score on MountainCar?
algorithm: ppo
env: MountainCar-v0
timesteps: 1_000_000

params:  # RL Zoo's entry
  normalize: true
  n_envs: 16
  policy: MlpPolicy
  seeding: independent
  n_steps: 16
  gae_lambda: 0.98
  gamma: 0.99
  n_epochs: 4
  ent_coef: 0.0

test:
  seeds: 20
