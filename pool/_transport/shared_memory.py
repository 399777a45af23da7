"""Copy-on-write shared memory between the processes of one host.

A segment is a memfd, which readers open through the writer's /proc entry and map privately. So
arrays arrive writable without a copy, and no reader sees another's writes. A memfd has no name and
does not count against /dev/shm: it cannot be left behind, whoever is killed.
"""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_ALIGNMENT = 64
_STRIPE_BYTES = 24 * 2**20  # at least
_MOST_STRIPES = 4
_MAP_FIXED = 0x10  # which Python's mmap module lacks
_MFD_CLOEXEC = 1
# The top byte of a page's entry in /proc/self/pagemap, unless this process has its own copy of it.
_UNCOPIED = bytes(top for top in range(256) if top & 0x20 or not top & 0xC0)
if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
# From the C library, since conda's Pythons are built without os.memfd_create.
_HAS_MEMFD = sys.platform == "linux" and hasattr(_libc, "memfd_create")


def memory_domain(node: str) -> str | None:
    """Give a name that is equal in processes that can open each other's segments.

    None where there are none.

    `node` keeps a scheduler's nodes apart even when they share a kernel, as containers do.
    """
    try:
        # A process that may not be inspected has its /proc entries owned by root.
        if not _HAS_MEMFD or os.stat("/proc/self/fd").st_uid != os.geteuid():
            return None
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "user")]
    except OSError:
        return None
    return f"{node} {boot} {spaces} {os.geteuid()} {os.getegid()}"


def reopen(pid: int, fd: int, inode: int, flags: int) -> int:
    """A descriptor for what another process has open. OSError if it no longer has."""
    path = f"/proc/{pid}/fd/{fd}"
    # O_PATH opens nothing, in case the number now stands for some other file.
    found = os.open(path, os.O_PATH)
    try:
        if os.fstat(found).st_ino != inode:
            raise FileNotFoundError(path)
        return os.open(f"/proc/self/fd/{found}", flags)
    finally:
        os.close(found)


def _new_memfd() -> int:
    if (fd := int(_libc.memfd_create(b"pool", _MFD_CLOEXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _offsets(sizes: Sequence[int]) -> Iterator[int]:
    offset = 0
    for size in sizes:
        yield offset
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT
    yield offset


def _map_at(address: int, size: int, fd: int) -> None:
    flags = mmap.MAP_PRIVATE | _MAP_FIXED
    mapped = _libc.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0)
    if mapped == ctypes.c_void_p(-1).value:
        raise MemoryError(f"Cannot map {size:,} bytes: {os.strerror(ctypes.get_errno())}")


class Stripe(NamedTuple):
    """One memfd, which holds `size` bytes of a segment from `start` on."""

    fd: int
    inode: int
    start: int
    size: int


class Handle(NamedTuple):
    """How another process finds a segment. Good until the segment is closed."""

    pid: int
    stripes: tuple[Stripe, ...]
    sizes: tuple[int, ...]

    @property
    def inode(self) -> int:
        return self.stripes[0].inode

    def attach(self) -> list[memoryview]:
        """Raises OSError if the writer has closed the segment or died."""
        *offsets, total = _offsets(self.sizes)
        # mmap.mmap would hold a file's descriptor for as long as any array used it. So it only
        # owns the range, which it frees with no Python code that could swallow an interrupt.
        try:
            whole = (ctypes.c_ubyte * total).from_buffer(mmap.mmap(-1, total, mmap.MAP_PRIVATE))
        except OSError as error:
            raise MemoryError(f"Cannot map {total:,} bytes: {error.strerror}") from None
        for stripe in self.stripes:
            self._map_stripe(stripe, ctypes.addressof(whole))
        memory = memoryview(whole).cast("B")
        return [memory[at : at + size] for at, size in zip(offsets, self.sizes, strict=True)]

    def _map_stripe(self, stripe: Stripe, address: int) -> None:
        fd = reopen(self.pid, stripe.fd, stripe.inode, os.O_RDONLY)
        try:
            _map_at(address + stripe.start, stripe.size, fd)
        finally:
            os.close(fd)


class Segment:
    """A snapshot of some buffers. Raises OSError where the system will not provide one.

    Most of the time goes to the kernel's finding of pages, which it does for one file at a time.
    So a large segment is several files, written side by side.
    """

    def __init__(self, buffers: Sequence[memoryview]) -> None:
        if not _HAS_MEMFD:
            raise OSError(errno.ENOSYS, "This system has no memfd")
        sizes = tuple(len(buffer) for buffer in buffers)
        *offsets, total = _offsets(sizes)
        count = max(1, min(total // _STRIPE_BYTES, _MOST_STRIPES, len(os.sched_getaffinity(0))))
        width = -(-total // (count * mmap.PAGESIZE)) * mmap.PAGESIZE
        files = contextlib.ExitStack()
        self.close = weakref.finalize(self, files.close)
        stripes = []
        for start in range(0, total, width):
            files.callback(os.close, fd := _new_memfd())
            stripes.append(Stripe(fd, os.fstat(fd).st_ino, start, min(width, total - start)))
        fill = functools.partial(_fill, list(zip(offsets, buffers, strict=True)))
        if count == 1:
            fill(stripes[0])
        else:
            with ThreadPoolExecutor(count) as writers:
                list(writers.map(fill, stripes))
        self.handle = Handle(os.getpid(), tuple(stripes), sizes)


def _fill(placed: Sequence[tuple[int, memoryview]], stripe: Stripe) -> None:
    os.fchmod(stripe.fd, 0o600)
    os.ftruncate(stripe.fd, stripe.size)
    for offset, buffer in placed:
        at, end = max(offset, stripe.start), min(offset + len(buffer), stripe.start + stripe.size)
        while at < end:  # one write takes 2 GB at most
            at += os.pwrite(stripe.fd, buffer[at - offset : end - offset], at - stripe.start)


def owner_of(buffer: Any) -> Any:
    """The object that a buffer's memory belongs to, behind any views."""
    while True:
        inner = buffer.obj if isinstance(buffer, memoryview) else getattr(buffer, "base", None)
        if inner is None:
            return buffer
        buffer = inner


def place_of(buffer: memoryview) -> tuple[int, int]:
    """A buffer's address and length."""
    return np.frombuffer(buffer, np.uint8).__array_interface__["data"][0], len(buffer)


def remember_digest(buffer: memoryview, digest: bytes) -> None:
    """Note the digest of a buffer that has just been attached, so that it need not be read."""
    if isinstance(owner := owner_of(buffer), ctypes.Array):
        vars(owner).setdefault("digests", {})[place_of(buffer)] = digest


def known_digest(buffer: memoryview) -> bytes | None:
    """The remembered digest of a buffer, if nothing has written to it since."""
    if not isinstance(owner := owner_of(buffer), ctypes.Array):
        return None
    address, size = place = place_of(buffer)
    digest: bytes | None = vars(owner).get("digests", {}).get(place)
    if digest is None:
        return None
    first, end = address // mmap.PAGESIZE, -(-(address + size) // mmap.PAGESIZE)
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            entries = os.pread(pages.fileno(), 8 * (end - first), 8 * first)
    except OSError:
        return None
    tops = entries[7 if sys.byteorder == "little" else 0 :: 8]
    return digest if len(tops) == end - first and not tops.translate(None, _UNCOPIED) else None
