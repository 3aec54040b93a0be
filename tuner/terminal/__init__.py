"""What the user sees in a terminal."""

import re


def printable(text: object) -> str:
    """Without the control characters by which a name or an error message could steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", str(text))
