"""The summary that users get: the analysis's numbers, with the sentences about them."""

from typing import Any

from tuner.analysis import Analysis
from tuner.pages.cautions import cautions
from tuner.pages.conclusion import conclusion, noise_advice
from tuner.records.notices import findings_among
from tuner.study_file.model import BASELINE


def summarise(analysis: Analysis) -> dict[str, Any]:
    return {
        "study": analysis.study.name,
        "finished": analysis.header.finished,
        "looks": len(analysis.header.looks),
        "arms": {name: arm for name, arm in analysis.arms.items() if name != BASELINE},
        "baseline": analysis.arms.get(BASELINE),
        "comparisons": [comparison.as_dict() for comparison in analysis.comparisons],
        "recommended": analysis.recommended,
        "conclusion": conclusion(analysis),
        "advice": noise_advice(analysis),
        "environment": findings_among(analysis.header.notices),
        "warnings": cautions(analysis.history),
    }
