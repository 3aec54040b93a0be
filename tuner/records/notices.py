"""What a study has to tell its user, apart from its results."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Code that has to find a notice again goes by its `code`, and never by its words."""

    code: str
    text: str
    warns: bool = True
    is_finding: bool = False  # whether it is something that the check found out about the environment
    subject: str = ""  # the arm, or the key of the study file, that it is about

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}" if self.subject else self.text


ABOUT_THE_FILE = "file"  # the code of the notices that are made anew each time that the study file is read


def about_the_file(texts: Iterable[str]) -> list[Notice]:
    return [Notice(ABOUT_THE_FILE, text) for text in texts]


def warnings_among(notices: Iterable[Notice]) -> list[str]:
    return [str(notice) for notice in notices if notice.warns]


def findings_among(notices: Iterable[Notice]) -> list[str]:
    return [str(notice) for notice in notices if notice.is_finding]


def added(notices: Iterable[Notice], more: Iterable[Notice]) -> list[Notice]:
    """Both, without saying anything twice."""
    by_words: dict[str, Notice] = {}
    for notice in (*notices, *more):
        by_words.setdefault(str(notice), notice)
    return list(by_words.values())
