name: function_in_search
description: ''
env: null
tasks: {}
seed: 0
module_paths:
- '..'
- /tmp/tuner/tests/stored/3
search: {across: shared, runs: 16, seeds_per_trial: auto, finalists: auto, sampler: auto, repeats: 1, window: auto, prune: false, start_from: null}
evaluation:
  episodes: 2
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
  seeds: 5
  env: null
  engine: same
  variants: {}
agent: {episodes: auto}
limits: {time: null, seconds_per_run: null, retries: 0}
algorithm: world:train
params: {}
compare:
  main:
    algorithm: world:train
    timesteps: null
    engine: auto
    params:
      x: {low: -1.0, high: 1.0}
    suggest: null
baseline:
  algorithm: world:train
  timesteps: null
  engine: auto
  params: {x: 0}
  suggest: null
