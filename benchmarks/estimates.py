"""The time that `tuner check` estimates for a run, against the time that the run takes, for each algorithm.

python benchmarks/estimates.py
"""

from tuner.algorithms import BUILT_IN
from tuner.jobs import Check, check_errand, job_errand, make_job
from tuner.study_file.loading import StudyFile

TIMESTEPS = {"ars": 3_000_000, "ppo": 300_000, "a2c": 20_000, "trpo": 30_000, "maskable_ppo": 15_000, "ppo_lstm": 4000}


def main():
    print("| Algorithm | Estimated | Measured | Ratio |\n|---|--:|--:|--:|")
    for name, algorithm in BUILT_IN.items():
        env = {"dqn": "CartPole-v1", "qrdqn": "CartPole-v1", "maskable_ppo": "busy_env:Masked"}.get(name, "Pendulum-v1")
        params = {"learning_starts": 1000} if "learning_starts" in algorithm.parameters else {}
        timesteps = TIMESTEPS.get(name, 20_000 if "dqn" in name else 3000)
        study = StudyFile({"algorithm": name, "env": env, "timesteps": timesteps, "params": params}).load()
        report = check_errand(Check(study, timed=True), study.workplace()).run_here()
        params = algorithm.resolve(study.arms["main"].params, report.handling.policy)
        job = make_job(study, report.handling, "main", params, "search", 0)
        estimated, measured = report.seconds["main"], job_errand(job, study.workplace()).run_here().run.seconds
        print(f"| {name} | {estimated:.1f} s | {measured:.1f} s | {estimated / measured:.2f} |", flush=True)


if __name__ == "__main__":
    main()
