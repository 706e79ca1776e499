"""Habits of LLVM's PTX, which Triton emits and nvcc does not."""

import numpy as np
import pytest

from racetrace_collector.options import SingleLaunch

pytestmark = pytest.mark.quick

PROGRAM = """.version 8.8
.target sm_90a
.address_size 64
.visible .entry k(.param .u32 first, .param .align 8 .b8 pair[16], .param .u64 out) {
.reg .b32 %r<4>; .reg .b64 %d<4>;
.loc 1 10 1
mov.b32 %r0, pair; cvt.u64.u32 %d0, %r0; cvta.param.u64 %d1, %d0;
ld.u32 %r1, [%d1 + 8]; ld.u32 %r2, [%d1 + 4];
ld.param.u64 %d2, [out]; mad.lo.u32 %r1, %r1, 10, %r2; mad.wide.u32 %d2, %r1, 4, %d2;
.loc 1 20 1
// begin inline asm
.loc 1 20 1
mov.u32 %r3, 0;
.loc 1 21 1
st.global.u32 [%d2], %r3;
// end inline asm
}
.file 1 "kernel.py"
"""


def test_parameter_address_in_32_bits_and_line_of_inline_assembly(shop):
    (shop.folder / "k.ptx").write_text(PROGRAM)
    pair = "bytes:" + np.array([0, 2, 3, 0], "<u4").tobytes().hex()
    run = shop.run("k.ptx", "u32:0", pair, "zeros:256", launch=SingleLaunch(None, "1", "1"))
    stores = "SELECT line, base - address FROM accesses JOIN allocations USING (allocation)"
    assert (run.report.exit_code, run.query(stores)) == (0, [(20, 4 * 32)])
