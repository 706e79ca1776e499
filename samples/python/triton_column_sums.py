# arch: sm_80
# expect: error data-race accumulate
# Sums a matrix's columns. Each program takes some rows and adds its part to the result with a load and a store,
# so two programs can both read the old total. It passes its own check whenever the programs do not overlap.
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def column_sums(x, sums, ROWS: tl.constexpr, COLUMNS: tl.constexpr, FIXED: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, COLUMNS)
    part = tl.sum(tl.load(x + rows[:, None] * COLUMNS + columns[None, :]), axis=0)
    if FIXED:
        tl.atomic_add(sums + columns, part)
    else:
        tl.store(sums + columns, tl.load(sums + columns) + part)  # [accumulate]


x = torch.randn(64, 128, device="cuda")
sums = torch.zeros(128, device="cuda")
column_sums[(4,)](x, sums, 16, 128, FIXED="--fixed" in sys.argv)
torch.testing.assert_close(sums, x.sum(0))
print("OK")
