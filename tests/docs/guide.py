"""Follows a guide as its reader would, with the commands that stand in its text.

To test a new guide, add a test of the page's name to test_guides.py. It makes the reader's files,
calls `guide.run` for each command in turn, and checks what that command made.
"""

import re
import shlex

from tests.support import ROOT, run

GUIDES = ROOT / "docs/guides"
FINDING = re.compile(r"^(?:error|warning|note|patched)\[[\w-]+\]", re.MULTILINE)


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_in(page):
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


class Guide:
    def __init__(self, page):
        self._waiting = commands_in(page)
        self._shown = set(FINDING.findall("".join(code_blocks(page, "text"))))
        self._printed = ""

    def run(self, name, *added, without=(), code=0):
        """Runs the page's next command, which must be `harness NAME`. Returns all that it printed.

        `added` and `without` are flags that make it cheap, or let it run with no GPU.
        """
        words = self._waiting.pop(0)
        assert words[:2] == ["harness", name]
        assert set(without) <= set(words)
        return self.aside(*(word for word in words[1:] if word not in without), *added, code=code)

    def aside(self, *words, code=0):
        """Runs a command that the page takes for granted, such as the run that went wrong."""
        outcome = run(*words)
        assert outcome.code == code, outcome.out + outcome.err
        self._printed += outcome.out + outcome.err
        return outcome.out + outcome.err

    def finish(self):
        """Checks that no command was left out, and that each finding on the page was printed."""
        assert self._waiting == []
        assert self._shown <= set(FINDING.findall(self._printed))
