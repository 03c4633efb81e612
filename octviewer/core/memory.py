"""Control of glibc's heap trimming."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_TRIM_THRESHOLD_BYTES = 2**31 - 1


def disable_heap_trimming() -> None:
    """Keep freed arrays on the heap, so that the kernel need not zero new pages for each one.

    That saves a quarter of a training step. Memory use then stays at its peak, which is
    acceptable for a command but not for the long-running window.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)


def trim_heap() -> None:
    """Call `malloc_trim` to release heap memory lost to fragmentation."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
