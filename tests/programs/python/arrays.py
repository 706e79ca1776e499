"""NumPy arrays that Triton accepts as tensors, so that the quick tests need no PyTorch."""

import numpy as np


class Array(np.ndarray):
    def data_ptr(self):
        return self.ctypes.data


def array(values, dtype=np.float32):
    return np.array(values, dtype).view(Array)
