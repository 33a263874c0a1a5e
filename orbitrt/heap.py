"""Tuning for glibc's allocator, which hands large blocks back, and for Python's collector."""

import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # from malloc.h
_LARGEST_KEPT = 32 << 20


def keep_all_freed_memory() -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)


def keep_freed_frames() -> None:
    """In one heap for all threads. A block over 32 MB, which is rare, still goes back."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_KEPT)


def collect_seldom() -> None:
    """A full collection walks all of torch's objects, which cost an export a tenth of its time."""
    gc.set_threshold(50_000)
