description: Is it better to tune PPO, its reward, or both? The environment is in battery.py, beside this file.
algorithm: ppo
env:
  id: battery:Battery
  kwargs: {data: train}
timesteps: 6e4

params: {n_envs: 4, n_steps: 128}

compare:
  hyperparameters:
    params: &hyperparameters
      learning_rate: {low: 1e-4, high: 1e-2, log: true}
      gamma: {low: 0.7, high: 0.999, log: near_one}
      gae_lambda: {low: 0.5, high: 1.0}
  reward:
    params: &reward
      env_kwargs:
        charge_value: {low: 0, high: 3}
  both:
    params:
      <<: [*hyperparameters, *reward]
baseline: {}  # SB3's defaults, on the true reward

evaluation:  # the search scores the money made on days that training never saw
  env: {kwargs: {data: validation, charge_value: 0}}
  episodes: 20
test:  # and the test scores it on days that the search never saw
  env: {kwargs: {data: test}}
  seeds: 20
search:
  runs: 50
