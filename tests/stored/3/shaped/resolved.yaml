name: shaped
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
  env:
    id: null
    kwargs: {bonus: 0}
    wrappers: null
    max_episode_steps: null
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
  env:
    id: null
    kwargs: {bonus: 2}
    wrappers: null
    max_episode_steps: null
  engine: same
  variants: {}
agent: {episodes: auto}
limits: {time: null, seconds_per_run: null, retries: 2}
algorithm: ars
params: {}
compare:
  main:
    algorithm: ars
    timesteps: 200
    engine: auto
    params:
      seeding: common
      normalize: true
      learning_rate: 0.02
      delta_std: {low: 0.01, high: 1.0}
      n_delta: 2
      n_eval_episodes: 1
      zero_policy: true
      alive_bonus_offset: 0.0
      policy: LinearPolicy
      env_kwargs:
        bonus: {low: 0.0, high: 1.0}
    suggest: null
baseline:
  algorithm: ars
  timesteps: 200
  engine: auto
  params:
    seeding: common
    normalize: true
    learning_rate: 0.02
    delta_std: 0.05
    n_delta: 2
    n_eval_episodes: 1
    zero_policy: true
    alive_bonus_offset: 0.0
    policy: LinearPolicy
    env_kwargs: {}
  suggest: null
