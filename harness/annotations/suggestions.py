"""The mark on a box that a model suggested, and that nobody has accepted yet.

The mark is in the class name, since only that survives every labelling tool.
"""

import re

# Some tools write - or _ in place of a colon.
_MARK = re.compile(r"\W*suggested\s*[-:_]", re.IGNORECASE)


def suggested(name: str) -> str:
    """Returns the class name of a suggested box."""
    return f"suggested:{name}"


def is_suggested(name: str) -> bool:
    return bool(_MARK.match(name))
