"""The tables and the figure of docs/findings.md. Runs the studies in studies/findings, or reads those that have run.

python benchmarks/findings.py [--out results] [--figure docs/findings.png] [published] [tuning] [schemes] [untuned]
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from plotly.graph_objects import Figure

import tuner
from tuner.analysis import stats
from tuner.pages.figures.chart import Chart, axis, colour, dots, error_bar, panel, panels, rows_axis
from tuner.results import load_analysis
from tuner.tools.text import figure, span

TASKS = {
    "cartpole": "CartPole",
    "pendulum": "Pendulum",
    "acrobot": "Acrobot",
    "mountaincar": "MountainCar",
    "mountaincar_continuous": "MountainCarContinuous",
    "swimmer": "Swimmer",
    "hopper": "Hopper",
    "lunar_lander": "LunarLanderContinuous",
    "drone": "WindyDrone",
    "battery": "Battery",
}
# Single runs at the same timesteps, from benchmark.md of DLR-RM/rl-baselines3-zoo.
PUBLISHED = {
    "ars": dict(zip(TASKS, (500, -213, -83, -122, 96.7, 355, 3344), strict=False)),
    "ppo": dict(zip(TASKS, (500, -172, -74, -110, 88.3), strict=False)),
}
TUNED = {"ars": list(TASKS)[:5], "ppo": ["cartpole", "pendulum", "mountaincar_continuous"]}
SEARCHES = 3
SCHEME_TASKS = ["pendulum", "cartpole", "acrobot", "mountaincar_continuous", "drone", "battery"]
SCHEMES = ["common", "paired", "independent", "averaged", "fixed"]


def print_row(*cells, head=False):
    print("\n" * head + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if head:
        print("|---|" + "--:|" * (len(cells) - 1))


def against_published(scores, published):
    reach = f"{sum(score >= published for score in scores)} of {len(scores)}"
    return figure(np.mean(scores)), span(stats.interval(scores)), figure(np.median(scores)), reach


def difference(summary, a, b):
    """a - b and its corrected interval, in bold if that is a verdict."""
    found = next(each for each in summary["comparisons"] if {each["a"], each["b"]} == {a, b})
    sign = 1 if found["a"] == a else -1
    text = f"{figure(sign * found['difference'] + 0, True)} ({span(sorted(sign * x + 0 for x in found['interval']))})"
    return text if found["verdict"] == "undecided" else f"**{text}**"


def zoo_studies(study, algorithm, task):
    """Where the Zoo's settings are tuned against, there is one study for each search."""
    return [study(f"zoo_{algorithm}_{task}", seed) for seed in range(SEARCHES if task in TUNED[algorithm] else 1)]


def published(study):
    print_row("Task", "Published", "Mean", "95% interval", "Median", "Seeds that reach it", head=True)
    for algorithm, scores in PUBLISHED.items():
        for task, score in scores.items():
            arm = "baseline" if task in TUNED[algorithm] else "main"
            tables = [results.runs for results in zoo_studies(study, algorithm, task)]
            tested = np.concatenate([runs.mean_reward[runs.reported & (runs.arm == arm)] for runs in tables])
            print_row(f"{algorithm.upper()}, {TASKS[task]}", f"{score:,}", *against_published(tested, score))


def tuning(study):
    """The tuned setting's lead over the Zoo's in each search. It is bold if that is a verdict."""
    print_row("Task", "Zoo's settings", *(f"Search {k + 1}" for k in range(SEARCHES)), head=True)
    for algorithm, tasks in TUNED.items():
        for task in tasks:
            summaries = [results.summary() for results in zoo_studies(study, algorithm, task)]
            zoo = figure(np.mean([summary["baseline"]["mean_reward"] for summary in summaries]))
            leads = (difference(summary, "main", "baseline") for summary in summaries)
            print_row(f"{algorithm.upper()}, {TASKS[task]}", zoo, *leads)


def schemes(study):
    print_row("Task", "Searches", "`common`", *(f"`{scheme}` − `common`" for scheme in SCHEMES[1:]), head=True)
    for task in SCHEME_TASKS:
        summary = study(f"seeding_{task}").summary()
        gaps = (difference(summary, scheme, "common") for scheme in SCHEMES[1:])
        common = summary["arms"]["common"]
        print_row(TASKS[task], len(common["winners"]), figure(common["mean_reward"]), *gaps)
    print_row("Pendulum", "Last training return", "Test return", head=True)
    results = study("seeding_pendulum")
    for scheme in ("common", "fixed"):
        curves = results.curves.query("phase == 'test' and arm == @scheme")
        last = curves.training_return[curves.steps == curves.steps.max()].mean()
        print_row(f"`{scheme}`", figure(last), figure(results.summary()["arms"][scheme]["mean_reward"]))


def untuned(study):
    print_row("Task", "`independent`", "`common`", "Difference", head=True)
    for task in ("lunar_lander", "swimmer"):
        summary = study(f"seeding_{task}").summary()
        means = (figure(summary["arms"][scheme]["mean_reward"]) for scheme in ("independent", "common"))
        print_row(TASKS[task], *means, difference(summary, "common", "independent"))


def draw(study, path):
    traces, x_axes = [], []
    for index, task in enumerate(SCHEME_TASKS):
        analysis = load_analysis(study(f"seeding_{task}").folder)
        x_axes.append(axis(TASKS[task], nticks=5))
        for row, scheme in enumerate(SCHEMES):
            arm = analysis.arms[scheme]
            winners = [winner.mean_reward for winner in arm.winners]
            mean = arm.mean_reward
            spread = row + np.linspace(-0.25, 0.25, len(winners))
            diamond = dots([mean], [row], scheme, False, color=colour(analysis, scheme), size=11, symbol="diamond")
            traces += [
                dots(winners, spread, scheme, False, color=colour(analysis, scheme, 0.4), size=5) | panel(index),
                diamond | {"error_x": error_bar(mean, arm.interval)} | panel(index),
            ]
    layout, height = panels(x_axes, rows_axis(SCHEMES))
    layout |= {key: rows_axis(SCHEMES) for key in layout if key.startswith("yaxis")}
    caption = "Each dot is the winner of one search, on fresh seeds. Diamonds are means, with 95% intervals."
    chart = Chart("Test return of ARS, tuned under each seeding scheme", caption, traces, layout, height)
    photograph(Figure(chart.captioned(letters=150)).update_layout(margin_l=90, grid_xgap=0.4), path)


def photograph(figure, path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 700})
        page.set_content(figure.to_html(config={"staticPlot": True}))
        page.locator(".main-svg").first.screenshot(path=path)


def main():
    tables = {table.__name__: table for table in (published, tuning, schemes, untuned)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--figure", help="where to draw the schemes, as a PNG")
    args = parser.parse_args()

    def study(name, seed=0):
        return tuner.run_study(
            f"findings/{name}", args.out / (f"{name}_{seed}" if seed else name), overrides={"seed": seed}
        )

    for name in args.tables:
        tables[name](study)
    if args.figure:
        draw(study, args.figure)


if __name__ == "__main__":
    main()
