"""The summary that users get: the analysis's numbers, with the sentences about them."""

from dataclasses import fields
from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.agents import AgentSummary
from tuner.analysis.aggregates import Aggregates, mean_of
from tuner.analysis.arms import ArmSummary, VariantSummary, WinnerSummary
from tuner.analysis.comparisons import Comparison
from tuner.analysis.metrics import MetricSummary
from tuner.pages.ablation import ablation_keys
from tuner.pages.cautions import cautions
from tuner.pages.conclusion import conclusion, noise_advice
from tuner.pages.settings import winner_params
from tuner.pages.tasks import held_out_tasks
from tuner.records.live import RunningRun
from tuner.records.notices import findings_among
from tuner.study_file.model import BASELINE


def summarise(analysis: Analysis) -> dict[str, Any]:
    """Turns an analysis into plain values. docs/api.md lists the keys."""
    arms = {name: _arm_dict(arm) | _task_keys(analysis, name) for name, arm in analysis.arms.items()}
    baseline = arms.pop(BASELINE, None)
    return {
        "study": analysis.study.name,
        "finished": analysis.header.finished,
        "running": [_running_dict(run) for run in analysis.status.running] if analysis.status else [],
        "looks": len(analysis.header.looks),
        "arms": arms,
        "baseline": baseline,
        "comparisons": _comparison_dicts(analysis),
        "recommended": analysis.recommended,
        "agent": analysis.agent and _agent_dict(analysis.agent),
        **ablation_keys(analysis),
        "conclusion": conclusion(analysis),
        "advice": noise_advice(analysis),
        "environment": findings_among(analysis.header.notices),
        "warnings": cautions(analysis),
    }


def _task_keys(analysis: Analysis, name: str) -> dict[str, Any]:
    """The keys that an arm has only in a study of several tasks."""
    if not analysis.tasks:
        return {}
    aggregates = Aggregates(analysis.record)
    keys = _iqm_keys(aggregates, name) | {
        "median_reward": aggregates.median(name),
        "std_reward": aggregates.std(name),
        "tasks": {task: _on_task(own, name) for task, own in analysis.tasks.items()},
    }
    if scores := analysis.held_out.get(name):
        mean, interval = mean_of(scores)
        keys["held_out"] = {
            "mean_reward": mean,
            "interval": interval and list(interval),
            **_iqm_keys(Aggregates(analysis.record, held_out_tasks(analysis)), name),
        }
    return keys


def _iqm_keys(aggregates: Aggregates, name: str) -> dict[str, Any]:
    iqm, interval = aggregates.iqm(name)
    return {"iqm_reward": iqm, "iqm_interval": interval and list(interval)}


def _on_task(analysis: Analysis, name: str) -> dict[str, Any]:
    agent = analysis.agent
    plain = _arm_dict(analysis.arms[name])
    return {
        "params": winner_params(analysis, name),
        **{
            key: plain[key] for key in ("mean_reward", "std_reward", "interval", "test_failures", "metrics", "variants")
        },
        "agent": _agent_dict(agent) if agent and agent.trial.arm == name else None,
    }


def _running_dict(run: RunningRun) -> dict[str, Any]:
    return {
        "arm": run.arm,
        **({"task": run.task} if run.task else {}),
        "phase": str(run.phase),
        "seed": run.seed,
        "steps": run.steps,
        "training_return": run.training_return,
        "stands_still": run.stands_still,
    }


def _agent_dict(agent: AgentSummary) -> dict[str, Any]:
    return {
        "arm": agent.trial.arm,
        "seed": agent.run.seed,
        "model": str(agent.model),
        "episodes": len(agent.episode_seeds),
        "mean_reward": agent.mean_reward,
        "interval": agent.interval and list(agent.interval),
        "metrics": {name: _fields_of(metric) for name, metric in agent.metrics.items()},
    }


def _arm_dict(arm: ArmSummary) -> dict[str, Any]:
    return _fields_of(arm) | {
        "variance": {
            "hyperparameters": arm.variance.hyperparameters,
            "seed": arm.variance.seed,
            "episode": arm.variance.episode,
        },
        "metrics": {name: _fields_of(metric) for name, metric in arm.metrics.items()},
        "variants": {name: _fields_of(variant) for name, variant in arm.variants.items()},
        "winners": [_fields_of(winner) for winner in arm.winners],
    }


def _fields_of(summary: ArmSummary | MetricSummary | VariantSummary | WinnerSummary) -> dict[str, Any]:
    """The fields of a summary by name, with its interval as a list."""
    values = {field.name: getattr(summary, field.name) for field in fields(summary)}
    values["interval"] = summary.interval and list(summary.interval)
    return values


def _comparison_dicts(analysis: Analysis) -> list[dict[str, Any]]:
    comparisons = [_comparison_dict(comparison) for comparison in analysis.comparisons]
    if analysis.tasks:
        aggregates = Aggregates(analysis.record)
        for keys in comparisons:
            chance, interval = aggregates.improvement(keys["a"], keys["b"])
            keys |= {"probability_of_improvement": chance, "probability_interval": interval and list(interval)}
    return comparisons


def _comparison_dict(comparison: Comparison) -> dict[str, Any]:
    return {
        "a": comparison.a,
        "b": comparison.b,
        "difference": comparison.difference,
        "interval": comparison.interval and list(comparison.interval),
        "level": comparison.level,
        "verdict": comparison.verdict,
        "probability_of_improvement": comparison.probability_of_improvement,
        "more_seeds": comparison.more_seeds,
        "more_repeats": comparison.more_repeats,
    }
