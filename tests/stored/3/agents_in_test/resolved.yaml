name: agents_in_test
description: ''
env:
  id: world:Slider-v0
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  instances: auto
tasks: {}
seed: 0
module_paths:
- '..'
- /tmp/tuner/tests/stored/3
search: {across: shared, runs: 8, seeds_per_trial: auto, finalists: auto, sampler: auto, repeats: 1, window: auto, prune: false, start_from: null}
evaluation:
  episodes: 3
  env: null
  metric: return
  reduce: last
  record: {}
  at: last
  direction: maximize
  deterministic: true
  failure_reward: null
  checkpoints: 2
test:
  seeds: 2
  env: null
  engine: same
  variants:
    rich: {bonus: 1}
agent: {episodes: auto}
limits: {time: null, seconds_per_run: null, retries: 2}
algorithm: ars
params: {}
compare:
  ars:
    algorithm: ars
    timesteps: 200
    engine: auto
    params:
      seeding: common
      normalize: true
      learning_rate: 0.02
      delta_std: {low: 0.01, high: 1.0, log: true}
      n_delta: 2
      n_eval_episodes: 1
      zero_policy: true
      alive_bonus_offset: 0.0
      policy: LinearPolicy
    suggest: null
  ppo:
    algorithm: ppo
    timesteps: 200
    engine: auto
    params:
      seeding: independent
      n_envs: 2
      normalize: true
      learning_rate: 0.0003
      n_steps: 32
      batch_size: 16
      n_epochs: 2
      gamma: 0.99
      gae_lambda: 0.95
      clip_range: 0.2
      clip_range_vf: null
      normalize_advantage: true
      ent_coef: 0.0
      vf_coef: 0.5
      max_grad_norm: 0.5
      use_sde: false
      sde_sample_freq: -1
      target_kl: null
      policy_kwargs:
        net_arch: [4]
    suggest: null
baseline: null
