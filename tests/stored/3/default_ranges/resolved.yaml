name: default_ranges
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
search: {across: shared, runs: 4, seeds_per_trial: auto, finalists: auto, sampler: auto, repeats: 1, window: auto, prune: false, start_from: null}
evaluation:
  episodes: 50
  env: null
  metric: return
  reduce: last
  record: {}
  at: last
  direction: maximize
  deterministic: true
  failure_reward: null
  checkpoints: 10
test:
  seeds: 1
  env: null
  engine: same
  variants: {}
agent: {episodes: auto}
limits: {time: null, seconds_per_run: null, retries: 2}
algorithm: ars
params: {}
compare:
  main:
    algorithm: ars
    timesteps: 20
    engine: auto
    params:
      seeding: common
      normalize: {norm_obs: true, norm_reward: false}
      learning_rate: {low: 0.003, high: 0.3, log: true}
      delta_std: {low: 0.005, high: 0.5, log: true}
      n_delta: {low: 1.0, high: 8.0, log: true, type: int}
      n_eval_episodes: 1
      zero_policy:
        choices: [false, true]
      alive_bonus_offset: 0.0
      policy_kwargs:
        net_arch:
          choices:
            linear: []
            small: [16]
            large: [64, 64]
      top_fraction: {low: 0.1, high: 1.0}
    suggest: null
baseline:
  algorithm: ars
  timesteps: 20
  engine: auto
  params:
    seeding: common
    normalize: {norm_obs: true, norm_reward: false}
    learning_rate: 0.02
    delta_std: 0.05
    n_delta: 8
    n_eval_episodes: 1
    zero_policy: true
    alive_bonus_offset: 0.0
    policy_kwargs: {}
  suggest: null
