"""Keeps tensors at high addresses, where a pointer cannot be mistaken for a size or an index.

An interpreter that is not position-independent, such as Debian's, has its heap in the first gigabyte.
"""

import ctypes
import mmap

_LOW = 1 << 32
_MAP_FIXED_NOREPLACE = 0x100000


def leave_low_addresses() -> None:
    libc = ctypes.CDLL(None)
    libc.sbrk.restype = libc.malloc.restype = ctypes.c_size_t
    if (end := libc.sbrk(ctypes.c_ssize_t(0))) >= _LOW:
        return
    # With a page in its way the heap cannot grow, and malloc turns to mmap. Then what is free in it is used up.
    page, flags = ctypes.c_size_t(end + -end % mmap.PAGESIZE), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    libc.mmap(page, ctypes.c_size_t(mmap.PAGESIZE), 0, flags | _MAP_FIXED_NOREPLACE, -1, ctypes.c_long(0))
    for size in (1 << 16, 1 << 12, 1 << 8):
        for _ in range(1 << 10):
            if libc.malloc(ctypes.c_size_t(size)) >= _LOW:
                break
