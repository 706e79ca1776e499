# arch: sm_80
# expect: error data-race stage rotate
# Rotary position embedding in a PyTorch extension. No barrier ends the kernel's loop body, so a fast thread can
# stage the next head over elements that a slow one has not read yet. The marked lines are in rotary_extension.cu.
import sys
from pathlib import Path

import torch
from torch.utils.cpp_extension import load

tokens = torch.randn(3, 4, 18, device="cuda")
angles = torch.arange(1, 10, device="cuda").view(3, 3, 1) / 100 ** (torch.arange(3, device="cuda") / 3)
load("rotary", [Path(__file__).with_suffix(".cu")], is_python_module=False)
rotated = torch.ops.rotary.rotate(tokens, angles, "--fixed" in sys.argv)

u, v = tokens.view(3, 4, 3, 2, 3).unbind(3)
cos, sin = angles.cos()[:, None], angles.sin()[:, None]
torch.testing.assert_close(rotated, torch.stack([u * cos - v * sin, u * sin + v * cos], 3).view(3, 4, 18))
print("OK")
