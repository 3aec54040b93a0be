description: Does unmodified SB3 miss the published score on MountainCarContinuous as often as the fast engine?
algorithm: ppo
env: MountainCarContinuous-v0
timesteps: 20_000

params:  # RL Zoo's entry
  seeding: native
  normalize: true
  max_grad_norm: 5.0
  vf_coef: 0.19
  use_sde: true
  policy_kwargs: {log_std_init: -3.29, ortho_init: false}
  batch_size: 256
  n_steps: 8
  gamma: 0.9999
  learning_rate: 7.77e-05
  ent_coef: 0.00429
  clip_range: 0.1
  n_epochs: 10
  gae_lambda: 0.9

evaluation:
  episodes: 10
test:
  seeds: 30
