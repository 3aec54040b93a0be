description: With the same total timesteps, do 1, 4 and 16 environments learn alike?
algorithm: ppo
env: Pendulum-v1
timesteps: 98_304  # a multiple of every rollout below, so that all arms take the same steps

params:  # RL Zoo's settings, which have 4 environments and n_steps 1024
  learning_rate: 1e-3
  gamma: 0.9
  use_sde: true
  sde_sample_freq: 4

compare:
  4 envs: {params: {n_envs: 4, n_steps: 1024}}
  1 env, same n_steps: {params: {n_envs: 1, n_steps: 1024}}
  16 envs, same n_steps: {params: {n_envs: 16, n_steps: 1024}}
  1 env, same rollout: {params: {n_envs: 1, n_steps: 4096}}
  16 envs, same rollout: {params: {n_envs: 16, n_steps: 256}}

test:
  seeds: 20
