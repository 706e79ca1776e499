"""Advice in the terms of each language."""

import pytest

from racetrace_analyzer.checks.advice import worded
from racetrace_analyzer.checks.grades import Grade, explain_grades
from racetrace_trace.vocabulary import Language

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "language, barrier, fence",
    [
        (Language.CUDA, "__syncthreads()", "fence.proxy.async"),
        (Language.TRITON, "tl.debug_barrier()", "fence.proxy.async"),
        (Language.GLUON, "gl.barrier()", "fence_async_shared()"),
        (Language.PALLAS, "a barrier_arrive and a barrier_wait", "commit_smem()"),
    ],
)
def test_each_language_has_its_own_words_or_else_cudas(language, barrier, fence):
    _, advice = explain_grades([Grade.RELAXED_SLOT, Grade.UNFENCED_COPY])
    assert worded(advice, language) == (
        f"To meet the letter of the memory model, put {fence} after the wait for the copies. "
        f"Also let the allocating warp's arrival release, or add {barrier}."
    )
    assert not any("{" in worded(grade.advice, language) for grade in Grade)
