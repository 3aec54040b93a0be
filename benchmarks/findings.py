"""The tables and the figure of docs/findings.md. Runs the studies in studies/findings, or reads those that have run.

python benchmarks/findings.py [--out results] [--figure docs/findings.png] [published] [tuning] [schemes] [untuned]
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots

import tuner
from tuner import stats
from tuner.pages.figures.style import Data, error_bar, rows_axis, styled
from tuner.results import load_analysis
from tuner.text import figure, span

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
}
# From benchmark.md of DLR-RM/rl-baselines3-zoo. Swimmer and Hopper are from the ARS page of sb3-contrib's manual.
PUBLISHED = {
    "ars": dict(zip(TASKS, (500, -213, -83, -122, 96.7, 241, 3320), strict=False)),
    "ppo": dict(zip(TASKS, (500, -172, -74, -110, 88.3), strict=False)),
}
TUNED = {"ars": list(TASKS)[:5], "ppo": ["cartpole", "pendulum", "mountaincar_continuous"]}
SCHEME_TASKS = ["pendulum", "cartpole", "acrobot", "mountaincar_continuous", "drone"]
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


def published(study):
    print_row("Task", "Published", "Mean", "95% interval", "Median", "Seeds that reach it", head=True)
    for algorithm, scores in PUBLISHED.items():
        for task, score in scores.items():
            arm = "baseline" if task in TUNED[algorithm] else "main"
            runs = study(f"zoo_{algorithm}_{task}").runs
            tested = runs.mean_reward[runs.reported & (runs.arm == arm)]
            print_row(f"{algorithm.upper()}, {TASKS[task]}", f"{score:,}", *against_published(tested, score))


def tuning(study):
    print_row("Task", "Zoo's settings", "Tuned", "Difference", head=True)
    for algorithm, tasks in TUNED.items():
        for task in tasks:
            summary = study(f"zoo_{algorithm}_{task}").summary()
            means = (figure(arm["mean_reward"]) for arm in (summary["baseline"], summary["arms"]["main"]))
            print_row(f"{algorithm.upper()}, {TASKS[task]}", *means, difference(summary, "main", "baseline"))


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
    titles = [TASKS[task] for task in SCHEME_TASKS]
    panels = make_subplots(1, len(titles), shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.03)
    for column, task in enumerate(SCHEME_TASKS, 1):
        data = Data(load_analysis(study(f"seeding_{task}").folder))
        for row, scheme in enumerate(SCHEMES):
            arm, place = data.arms[scheme], {"row": 1, "col": column, "mode": "markers", "showlegend": False}
            winners, mean = [winner["mean_reward"] for winner in arm["winners"]], arm["mean_reward"]
            dots = {"color": data.colour(scheme, 0.5), "size": 6}
            panels.add_scatter(x=winners, y=row + np.linspace(-0.25, 0.25, len(winners)), marker=dots, **place)
            diamond = {"color": data.colour(scheme), "size": 11, "symbol": "diamond", "line": {"width": 1.5}}
            bar = error_bar(mean, arm["interval"], color="#222")
            panels.add_scatter(x=[mean], y=[row], marker=diamond, error_x=bar, **place)
    panels.update_yaxes(rows_axis(SCHEMES)).update_annotations(font_size=13)
    caption = "Each dot is the winner of one search, on fresh seeds. Diamonds are means, with 95% intervals."
    styled(panels, "Test return of ARS, tuned under each seeding scheme", caption, None, None, 300)
    panels.update_xaxes(gridcolor="white")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 420})
        page.set_content(
            panels.update_layout(margin_t=100, plot_bgcolor="#f6f6f6").to_html(config={"staticPlot": True})
        )
        page.locator(".main-svg").first.screenshot(path=path)


def main():
    tables = {table.__name__: table for table in (published, tuning, schemes, untuned)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--figure", help="where to draw the schemes, as a PNG")
    args = parser.parse_args()

    def study(name):
        return tuner.run_study(f"findings/{name}", args.out / name)

    for name in args.tables:
        tables[name](study)
    if args.figure:
        draw(study, args.figure)


if __name__ == "__main__":
    main()
