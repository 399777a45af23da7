"""Copy-on-write shared memory between the processes of one host.

A segment is a memfd, which readers open through the writer's /proc entry and map privately. So
arrays arrive writable without a copy, and no reader sees another's writes. A memfd has no name and
does not count against /dev/shm: it cannot be left behind, whoever is killed.
"""

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_ALIGNMENT = 64
if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def memory_domain(node: str) -> str | None:
    """Equal in processes that can open each other's segments; None where there are none.

    `node` keeps a scheduler's nodes apart even when they share a kernel, as containers do.
    """
    try:
        # A process that may not be inspected has its /proc entries owned by root.
        if not hasattr(os, "memfd_create") or os.stat("/proc/self/fd").st_uid != os.geteuid():
            return None
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "user")]
    except OSError:
        return None
    return f"{node} {boot} {spaces} {os.geteuid()} {os.getegid()}"


def _offsets(sizes: Sequence[int]) -> Iterator[int]:
    offset = 0
    for size in sizes:
        yield offset
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT
    yield offset


def map_file(fd: int, size: int, flags: int) -> memoryview:
    # Not mmap.mmap, which holds a descriptor for as long as any array uses the mapping.
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0)
    if address == ctypes.c_void_p(-1).value:
        raise MemoryError(f"Cannot map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return memoryview(memory).cast("B")


class Handle(NamedTuple):
    """How another process finds a segment. Good until the segment is closed."""

    pid: int
    fd: int
    inode: int
    sizes: tuple[int, ...]

    def attach(self) -> list[memoryview]:
        """Raises OSError if the writer has closed the segment or died."""
        *offsets, total = _offsets(self.sizes)
        path = f"/proc/{self.pid}/fd/{self.fd}"
        # O_PATH opens nothing, in case the number now stands for some other file.
        found = os.open(path, os.O_PATH)
        try:
            if os.fstat(found).st_ino != self.inode:
                raise FileNotFoundError(path)
            with open(f"/proc/self/fd/{found}", "rb", buffering=0) as file:
                memory = map_file(file.fileno(), total, mmap.MAP_PRIVATE)
        finally:
            os.close(found)
        return [memory[at : at + size] for at, size in zip(offsets, self.sizes, strict=True)]


class Segment:
    """A snapshot of some buffers. Raises OSError where the system will not provide one."""

    def __init__(self, buffers: Sequence[memoryview]) -> None:
        fd = os.memfd_create("pool")
        self.close = weakref.finalize(self, os.close, fd)
        sizes = tuple(len(buffer) for buffer in buffers)
        *offsets, total = _offsets(sizes)
        os.fchmod(fd, 0o600)
        os.ftruncate(fd, total)
        for offset, buffer in zip(offsets, buffers, strict=True):
            written = 0
            while written < len(buffer):  # one write takes 2 GB at most
                written += os.pwrite(fd, buffer[written:], offset + written)
        self.handle = Handle(os.getpid(), fd, os.fstat(fd).st_ino, sizes)
