description: Can tuning beat RL Zoo's PPO settings on Pendulum?
algorithm: ppo
env: Pendulum-v1
timesteps: 1e5

params:
  n_envs: 4
  use_sde: true
  sde_sample_freq: 4
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
  n_steps: {choices: [128, 256, 512, 1024]}
  gamma: {low: 0.8, high: 0.995, log: near_one}
  gae_lambda: {low: 0.8, high: 1.0}
  clip_range: {low: 0.1, high: 0.4}

baseline:  # RL Zoo's settings
  params: {learning_rate: 1e-3, n_steps: 1024, gamma: 0.9, gae_lambda: 0.95, clip_range: 0.2}

search:
  runs: 50
test:
  seeds: 20
