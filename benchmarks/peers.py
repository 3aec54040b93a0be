"""PPO in SBX or rejax, for speed.py. It runs in an environment of its own, and prints steps per second.

    python -m venv peers
    peers/bin/pip install torch==2.13.0 sbx-rl rejax==0.1.3 gymnax==0.0.9 'gymnasium[mujoco]'

The settings are SB3's defaults with 4 environments and n_steps 512. Compiling is left out of the time.
"""

import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
ROLLOUT = 4 * 512


def sbx_rate(env_id):
    from sbx import PPO
    from stable_baselines3.common.env_util import make_vec_env

    model = PPO("MlpPolicy", make_vec_env(env_id, 4), n_steps=512, seed=0).learn(2 * ROLLOUT)
    start = time.process_time()
    model.learn(8 * ROLLOUT)
    return 8 * ROLLOUT / (time.process_time() - start)


def rejax_rate(env_id):
    import jax
    from rejax import PPO

    steps = 100 * ROLLOUT
    algorithm = PPO.create(
        env=env_id, total_timesteps=steps, eval_freq=steps, num_envs=4, num_steps=512, num_epochs=10,
        num_minibatches=ROLLOUT // 64, learning_rate=3e-4, max_grad_norm=0.5, ent_coef=0.0,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    ).replace(eval_callback=lambda *_: ())  # fmt: skip
    train = jax.jit(algorithm.train).lower(jax.random.PRNGKey(0)).compile()
    start = time.process_time()
    jax.block_until_ready(train(jax.random.PRNGKey(0)))
    return steps / (time.process_time() - start)


if __name__ == "__main__":
    print({"sbx": sbx_rate, "rejax": rejax_rate}[sys.argv[1]](sys.argv[2]))
