"""What earns a race a milder grade, and what only seems to."""

from collections import defaultdict
from dataclasses import replace

import pytest

from harness import PROGRAMS

SEED, LOAD, STORE = "data-race seed swap", "data-race load", "data-race store"
VERDICTS = {
    "error data-race over": "unread_add unread_exchange unread_after_a_call unread_beside_a_read_one",
    "warning data-race read write": "peek_beside_a_poll work_queue",
    "warning data-race clear read": "test_then_set",
    "warning data-race read set": "test_then_set",
    f"pedantic {SEED}": "seed_of_a_double seed_read_each_turn volatile_seed",
    f"error {SEED}": "seed_kept seed_decides seed_of_another_word",
    "error data-race swap": "seed_of_one_attempt",
    f"pedantic {LOAD}": "unused_after_a_shuffle unused_after_a_call",
    f"error {LOAD}": """used_by_shuffle used_by_vote used_by_match used_by_redux used_by_mma used_by_call
        used_by_pointer used_by_local used_by_carry""",
    f"pedantic {STORE}": """constant_under_a_branch constant_at_a_loaded_address common_sum common_sum_under_a_branch
        common_lookup reduced_in_a_loop reduced_down_and_broadcast reduced_at_a_barrier replicated_product""",
    f"warning {STORE}": """chosen_by_a_branch counted looked_up from_constant_memory from_an_earlier_turn
        through_a_pointer through_an_array beside_a_reduction from_a_neighbour parts_of_a_product
        products_of_other_inputs tiles_of_other_inputs""",
}
"""The kernels that draw each verdict. All others draw none."""


@pytest.mark.parametrize("flags", [(), pytest.param(("-G",), marks=pytest.mark.slow)], ids=["optimised", "debug"])
def test_each_kernel_gets_its_grade(shop, flags):
    run = shop.run(PROGRAMS / "excuses.cu", flags=flags)
    found = defaultdict(set)
    for finding in run.report.findings:
        (verdict,) = replace(run, report=replace(run.report, findings=(finding,))).verdicts(pedantic=True)
        found[verdict].add(finding.kernel)
    assert run.report.gaps == ()
    assert found == {verdict: set(kernels.split()) for verdict, kernels in VERDICTS.items()}
