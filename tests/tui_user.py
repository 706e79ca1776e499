"""Drives the terminal UI by keys and mouse, and reads its screen as plain text."""

import asyncio
import contextvars
from contextlib import contextmanager
from pathlib import Path

from racetrace_analyzer.policy.settings import load_policy
from racetrace_analyzer.results import report_for
from racetrace_tui.app import RacetraceApp
from racetrace_tui.workspace import Workspace


class User:
    def __init__(self, runner, pilot):
        self._runner, self._pilot, self.app = runner, pilot, pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()) + "\n"

    def _do(self, action):
        """Returns the screen once all work in the background is done."""

        async def act():
            await action
            for _ in range(2):  # A finished job may send a message that starts another.
                await self._pilot.pause()
                while any(not worker.is_finished for worker in self.app.workers):
                    await asyncio.sleep(0.01)
            await self._pilot.pause()
            return self.screen

        return self._runner.run(act(), context=self.context)

    def press(self, *keys):
        return self._do(self._pilot.press(*keys))

    def click(self, text):
        row, line = next((row, line) for row, line in enumerate(self.press().split("\n")) if text in line)
        return self._do(self._pilot.click(offset=(line.index(text), row)))

    def ask(self, query):
        self.app.query_one("TextArea").text = query
        return self.press("ctrl+r")

    def start_endless_query(self):
        """The pilot would wait for the processor to fall idle."""

        async def start():
            self.app.query_one("TextArea").text = "SELECT sum(hash(range)) FROM range(1000000000000)"
            self.app.simulate_key("ctrl+r")
            while "Running…" not in self.screen:
                await self._pilot.pause(0.05)

        self._runner.run(asyncio.wait_for(start(), 60), context=self.context)


@contextmanager
def opened(trace, report=None, size=(80, 24)):
    app = RacetraceApp(Workspace(trace, report or report_for(trace), load_policy(Path())))
    session, context = app.run_test(size=size, notifications=True), contextvars.copy_context()
    with asyncio.Runner() as runner:
        user = User(runner, runner.run(session.__aenter__(), context=context))
        user.context = context
        try:
            yield user
        finally:
            runner.run(session.__aexit__(None, None, None), context=context)
