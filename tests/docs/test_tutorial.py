"""Follows docs/tutorial.md: types its commands and keys, and compares the output. `...` stands for any lines."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import SAMPLES
from racetrace_trace.reader import open_trace
from tui_user import opened

PAGE = (SAMPLES.parent / "docs" / "tutorial.md").read_text()
STEP = re.compile(r"^```(?P<kind>console|text)\n(?P<body>.*?)^```|<kbd>(?P<key>\w+)</kbd>", re.DOTALL | re.MULTILINE)
SCROLL_BAR = re.compile(r" *[▁-█]$", re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def check(shown, actual):
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in shown.splitlines())
    assert re.fullmatch(pattern, actual), f"the page shows\n{shown}\nbut this came:\n{actual}"


def test_the_tutorial_shows_what_happens(shop, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("samples").symlink_to(SAMPLES)
    status, user, commands = 0, None, 0
    with ExitStack() as terminal:
        for step in STEP.finditer(PAGE):
            if step["key"] == "q":
                user.press("q")
                assert user.app.return_code == 0
                terminal.close()
            elif step["key"]:
                user.press(step["key"])
            elif step["kind"] == "text":
                check(step["body"], SCROLL_BAR.sub("", user.press()))
            for command, shown in COMMAND.findall(step["body"] or ""):
                commands += 1
                match command.split():
                    case ["cd", folder]:
                        monkeypatch.chdir(folder)
                    case ["racetrace", "tui", trace]:
                        user = terminal.enter_context(opened(open_trace(Path(trace))))
                    case _:
                        shell = ["bash", "-c", f"exec 2>&1; (exit {status}); {command}"]
                        result = subprocess.run(shell, stdout=subprocess.PIPE, text=True, timeout=300)
                        check(shown, result.stdout)
                        status = result.returncode
    assert commands == PAGE.count("\n$ ") > 10
