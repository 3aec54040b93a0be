"""Any text as LaTeX that plain pdflatex sets, with no package and in its default font encoding."""

import unicodedata
import warnings

from tuner.tools.text import printable

_SYMBOLS = {character: f"\\{character}" for character in "&%#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "$": r"\textup{\char36}",  # \$ asks for a font that a small installation lacks, and italics have £ here
    '"': r"\texttt{\char34}",
    "`": "{`}",  # the braces keep these from forming ligatures, or from reading as arguments of the last line's \\
    "'": "{'}",
    "-": "{-}",
    "[": "{[}",
    "*": "{*}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "×": r"$\times$",
    "−": "$-$",
    "±": r"$\pm$",
    "\N{EN DASH}": "--{}",
    "\N{EM DASH}": "---{}",
    "\N{MICRO SIGN}": r"$\mu$",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega"
)
_GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"  # TeX has no others


def _greek_letters() -> dict[str, str]:
    letters = {}
    for case, names in (("SMALL", _GREEK), ("CAPITAL", _GREEK_CAPITALS)):
        for name in names.split():
            spelled = name.upper().replace("LAMBDA", "LAMDA")  # as Unicode has it
            letters[unicodedata.lookup(f"GREEK {case} LETTER {spelled}")] = f"$\\{name}$"
    return letters


_KNOWN = _SYMBOLS | _greek_letters()


def escaped(text: str) -> str:
    """Writes text so that LaTeX shows it as it is, on one line. It warns of a character that pdflatex lacks."""
    line = unicodedata.normalize("NFC", " ".join(printable(text).split()))
    return "".join(map(_character, line))


def _character(character: str) -> str:
    if character in _KNOWN:
        return _KNOWN[character]
    if character.isascii():
        return character
    parts = unicodedata.normalize("NFD", character)
    letter = parts[0]
    accent = _ACCENTS.get(parts[1:])
    if accent and letter.isascii() and letter.isalpha():
        return f"\\{accent}{{{letter}}}"
    code = f"U+{ord(character):04X}"
    warnings.warn(f"pdflatex has no '{character}', so results.tex has [{code}] in its place", stacklevel=1)
    return f"{{[}}{code}]"
