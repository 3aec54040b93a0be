description: Which seeding scheme trains ARS best on the bundled drone, over repeated searches?
algorithm: ars
env: windy_drone:WindyDrone-v0
module_paths: [..]
timesteps: 2e4

params:
  policy: LinearPolicy
  learning_rate: {low: 3e-3, high: 1.0, log: true}
  delta_std: {low: 0.01, high: 1.0, log: true}
  n_delta: {low: 1, high: 16, log: true}
  top_fraction: {low: 0.1, high: 1.0}

baseline: null
compare:
  independent: {params: {seeding: independent}}
  averaged: {params: {seeding: independent, n_eval_episodes: {low: 2, high: 8}}}
  paired: {params: {seeding: paired}}
  common: {params: {seeding: common}}
  fixed: {params: {seeding: fixed}}

search:
  runs: 30
  repeats: 80
evaluation:
  episodes: 25
test:
  seeds: 5
