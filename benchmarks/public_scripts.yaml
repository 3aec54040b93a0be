# What 30 public scripts on GitHub use when they train SB3's PPO, A2C or MaskablePPO with an MLP. A model read
# them and noted these facts; none of their code is here. public_scripts.py counts those that train on the fast engine.
#
# The first 15 are all the fitting scripts that seven searches of public code named. Such a search favours short
# files, so the other 15 are the first fitting ones among the repositories that have a train_sb3.py (14) or a
# train_maskable_ppo.py (1), in the order of their names, without copies of one course's template. A script
# does not fit if by default it trains another algorithm or network, or if the file does not show its training.
#
# `env` is vector if the script builds a VecEnv, images if it is known to observe those, and otherwise plain. Most
# environments lie in other files, which were not read. `params` has the arguments that are no plain numbers.
- {repository: ArtemVeshkin/luxai-s3, path: agents/ppo_1/train.py, tensorboard: true, callbacks: [progress]}
- {repository: khushiak123/womens-health-ai, path: xyz/reinforcement_learning/adaptive_ai.py, params: {verbose: 1}}
- {repository: raiuny/reinforce-learning, path: MAB/train.py, params: {verbose: 1}}
- {repository: AntonioLAvila/quadruped_walking, path: train.py, params: {verbose: 1}, callbacks: [progress]}
- {repository: lambdavi/laughing-eureka, path: train.py, callbacks: [progress]}
- {repository: EndeavoringOrb/pixel_art, path: train_lines_sb3.py, algorithm: a2c, params: {verbose: 2}}
- {repository: MaciejSiwicki/AIP, path: src/environment/main.py, algorithm: a2c, params: {device: cpu}}
- {repository: kuuchan-code/dtb-rl, path: train.py, algorithm: a2c, params: {verbose: 1}, tensorboard: true}
- {repository: rvdweerd/simmodel, path: test.py, algorithm: maskable_ppo, params: {verbose: 1}}
- {repository: lshengjian/ep_sim, path: demo_mask.py, algorithm: maskable_ppo, params: {verbose: 1}}
- repository: JustinBoxemDEV/SDC-HANZE-2022
  path: src/MachineLearning/Other_rl_examples/CartPoleExamples/rl_cartpole_example_callback.py
  env: vector
  params: {verbose: 1}
  tensorboard: true
  callbacks: [evaluation with a stop]
- repository: pranav6670/racingGym
  path: cart_pole_example.py
  env: vector
  params: {verbose: 1}
  tensorboard: true
  callbacks: [evaluation with a stop]
- {repository: MOCI2001/RL-gym, path: SB3/qbert_ppo.py, env: images, params: {verbose: 1}}
- {repository: clement-chupin/BenchNeuralNework, path: test/test_all.py, env: vector, params: {verbose: 1}}
- {repository: santoshbalaji/rl_wksp, path: test.py, env: vector, params: {device: cpu}}

- {repository: 010111-xy/mldl24_project, path: train_sb3.py, env: vector, params: {verbose: 1}}
- repository: Alian3785/Disciples2-RL
  path: train_sb3.py
  env: vector
  params: {verbose: 1}
  tensorboard: true
  callbacks: [gradient hooks, evaluation, own saving]  # the hooks are those of Weights & Biases, if that is installed
- repository: Augensternst/Collective_Intelligence
  path: train_sb3.py
  params: {verbose: 1}
  tensorboard: true
  callbacks: [own saving, progress]
- {repository: Ethanlam123/snake-rl, path: train_sb3.py, env: images, params: {verbose: 1}}
- {repository: HanganGasd/LineTracing, path: train_sb3.py, params: {verbose: 1, device: cpu}}
- repository: JasonXian/for-sale-board-game-bot
  path: train_sb3.py
  algorithm: maskable_ppo
  params: {policy: "sb3_contrib.common.maskable.policies:MaskableActorCriticPolicy"}
  tensorboard: true
- repository: Jemappellecarrie/RL-Stock
  path: train_sb3.py
  env: vector
  params: {verbose: 1, device: auto}
  tensorboard: true
- {repository: K3reem/black_swan_sim, path: train_sb3.py, params: {verbose: 1}}
- repository: MassineELKHADER/Warehouse-management-RL
  path: train_sb3.py
  env: vector
  params: {verbose: 1, device: cpu, normalize: {norm_obs: false}, policy_kwargs: {net_arch: [128, 128]}}
  callbacks: [own predicting]
- repository: MilesDao/RobustStep
  path: train_sb3.py
  env: vector
  params:
    verbose: 1
    device: cpu
    normalize: true
    learning_rate: lin_3e-4  # with a floor
    policy_kwargs: {net_arch: {pi: [256, 256], vf: [256, 256]}, log_std_init: -1}
  tensorboard: true
  callbacks: [checkpoints, own curriculum]
- {repository: Owenn04/CISC-474-Final-Project, path: train_sb3.py, params: {verbose: 1}, tensorboard: true, callbacks: [progress]}
- repository: SlimShadys/SoftKick
  path: train_sb3.py
  env: vector
  params:
    verbose: 3
    device: auto
    normalize: {norm_obs: false}
    policy: "stable_baselines3.ppo:MlpPolicy"
    # Its first two layers are shared, which SB3 has not allowed since 1.8.
    policy_kwargs: {activation_fn: ReLU, net_arch: [512, 512, 256, 256, 256], ortho_init: true}
  tensorboard: true
  callbacks: [checkpoints]
- repository: Steven-xzr/ArrayBot
  path: train_sb3.py
  env: vector of Dicts
  params: {policy: "stable_baselines3.ppo:MultiInputPolicy"}
  tensorboard: true
  callbacks: [progress]
- repository: Sunder2002/AISnake
  path: train_sb3.py
  env: vector
  params: {verbose: 1}
  tensorboard: true
  callbacks: [evaluation with a stop, progress]
- repository: Iqx-nwafu/Optimalisering-van-besproeiingstelsels
  path: train_maskable_ppo.py
  algorithm: maskable_ppo
  env: vector of Dicts
  params: {verbose: 1, device: cpu, policy: MultiInputPolicy, learning_rate: lin_3e-4}
  tensorboard: true
  callbacks: [evaluation with masks]
