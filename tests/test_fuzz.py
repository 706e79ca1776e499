"""The first few mutants. `make fuzz` runs many more."""

import pytest

from fuzz import FAILED, fuzz


@pytest.mark.parametrize("target, count, expected", [("ptx", 150, {"ran", "refused"}), ("traces", 16, {"refused"})])
def test_mutants_run_or_get_a_clear_message(target, count, expected):
    outcomes = fuzz(target, 1, count)
    assert FAILED not in outcomes
    assert set(outcomes) >= expected | {"analyzed"}
