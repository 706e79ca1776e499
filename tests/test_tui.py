import asyncio

from harness import SAMPLES
from racetrace_tui.app import FindingsApp


def screens(run, *keys):
    """The text on an 80x24 screen at the start and after each key."""

    async def drive():
        app, seen = FindingsApp(run.trace, run.report), []
        async with app.run_test(size=(80, 24)) as pilot:
            for key in (None, *keys):
                if key:
                    await pilot.press(key)
                await pilot.pause()
                await pilot.pause()
                seen.append("\n".join(strip.text for strip in app.screen._compositor.render_strips()))
        return seen

    return asyncio.run(drive())


def test_both_source_lines_are_in_view_and_follow_the_selection(shop):
    first, second, with_pedantic = screens(shop.run(SAMPLES / "softmax_backward.cu"), "down", "p")
    assert ">   20   if (warp == 0) partials[lane] = 0;" in first
    assert ">   29     partials[warp] = warp_sum(sum);" in first
    assert ">   31     sum = warp_sum(partials[lane]);" in second
    assert "pedantic[data-race]" not in second
    assert "pedantic[data-race]" in with_pedantic


def test_a_clean_trace_says_so_and_an_incomplete_one_says_why(shop):
    assert "racetrace: clean (1 launch" in screens(shop.ptx(""))[0]
    assert "incomplete: kernel k did not finish" in screens(shop.ptx("novel.u32 %r1;"))[0]
