"""A word that an instruction's syntax does not have makes it a named gap. valid_forms.txt holds what ptxas accepts."""

from contextlib import closing
from pathlib import Path

import pytest

from harness import ptx_kernel
from racetrace_collector.executor.device import Device
from racetrace_collector.executor.linker import CONTROL_FLOW, UNSUPPORTED, link
from racetrace_collector.executor.lowering.table import LOWERINGS
from racetrace_collector.ptx.parser import parse_module
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_trace.writer import TraceWriter

pytestmark = pytest.mark.quick

FORMS = Path(__file__).with_name("valid_forms.txt").read_text().splitlines()


def opcode_of(form):
    return next(word for word in form.split() if not word.startswith("@"))


@pytest.fixture
def runnable(tmp_path):
    """Links one kernel of these instructions, and returns those that would not stop it."""

    def find(forms):
        body = "".join(f"{form};\n" for form in forms)
        text = ptx_kernel(f".reg .b128 %q; table: .branchtargets end;\n{body}end:", "sm_100a", ".func idle() { ret; }")
        image = device.load([parse_module("forms.ptx", text)])
        steps, lines = link(image, image.routine("k")).steps, text.split("\n")
        refused = {lines[step.origin.line - 1] for step in steps if step.service and step.service.name == UNSUPPORTED}
        return [form for form in forms if f"{form};" not in refused]

    with closing(Device(TraceBuilder(TraceWriter(tmp_path / "trace", "cpu", [])))) as device:
        yield find


def test_every_lowering_runs_a_valid_form(runnable):
    assert runnable(FORMS) == FORMS
    starts = {*LOWERINGS, *CONTROL_FLOW} - {"pallas"}
    assert not [start for start in starts if not any(f"{opcode_of(form)}.".startswith(f"{start}.") for form in FORMS)]


def respelt(change):
    """Each form with `change` made at each of its modifiers, and at its end."""
    for form in FORMS:
        name, *words = opcode_of(form).split(".")
        for index in range(len(words) + 1):
            if (changed := change(words, index)) != words:
                yield form.replace(opcode_of(form), ".".join([name, *changed]), 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda words, index: [*words[:index], "invented", *words[index:]],
        lambda words, index: words if words[index:][:1] == ["sync"] else [*words[: index + 1], *words[index:]],
        lambda words, index: [
            *words[:index],
            *(f"{word}::invented" for word in words[index:][:1]),
            *words[index + 1 :],
        ],
    ],
    ids=["invented", "repeated", "sub-qualified"],
)
def test_no_word_is_ignored(runnable, change):
    """Only .sync may be repeated, as ptxas allows."""
    assert runnable(list(respelt(change))) == []


def test_words_that_contradict_each_other_are_refused(runnable):
    forms = [
        "ld.global.shared.u32 %r0, [%g]",
        "ld.volatile.relaxed.gpu.u32 %r0, [%g]",
        "ld.release.gpu.u32 %r0, [%g]",
        "ld.acquire.u32 %r0, [%g]",
        "ld.gpu.u32 %r0, [%g]",
        "ld.volatile.global.nc.u32 %r0, [%g]",
        "st.acquire.gpu.u32 [%g], %t",
        "st.const.u32 [%g], %t",
        "atom.cta.sys.add.u32 %r0, [%g], 1",
        "red.acquire.gpu.add.u32 [%g], 1",
        "fence.acquire.release.gpu",
        "fence.acquire.sync_restrict::shared::cta.cluster",
        "fence.proxy.async.global.shared::cta",
        "bar.sync.arrive 0, 64",
        "barrier.cluster.wait.relaxed",
        "add.rn.rz.f32 %r0, %t, %t",
        "add.u32.f32 %r0, %t, %t",
        "add.sat.u32 %r0, %t, %t",
        "setp.lo.s32 %p0, %t, %t",
        "cvt.rn.rni.f32.f32 %r0, %t",
    ]
    assert runnable(forms) == []


def test_a_new_word_may_bring_new_operands(shop):
    (gap,) = shop.ptx("cvt.novel.f16.f32 %h0, %t, %t, %t;").report.gaps
    assert "`cvt.novel.f16.f32` is not supported" in gap


def test_an_unknown_directive_is_a_named_gap(shop):
    (gap,) = shop.ptx("call helper;", declarations=".func helper() .novel 3 { ret; }").report.gaps
    assert "`.novel` is not supported" in gap
