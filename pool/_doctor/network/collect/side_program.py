"""The program of a side job: each rank exchanges a message with its two neighbours, and ends.

Libraries connect a pair at its first message, and some describe their connections only on leaving.
"""

import ctypes
import sys

_SIZE = 2**16
# From MS-MPI's mpi.h.
_COMM_WORLD, _BYTE, _STATUS_BYTES = 0x44000000, 0x4C00010D, 20


def _through_mpi4py() -> None:
    from pool._worker.mpi.world import load_library

    mpi, _ = load_library()  # as the workers did, or it might not find their network
    mpi.Init_thread()
    rank, size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
    mpi.COMM_WORLD.Sendrecv_replace(bytearray(_SIZE), (rank + 1) % size, 0, (rank - 1) % size, 0)
    mpi.Finalize()


def _through_msmpi() -> None:
    """Call MS-MPI's DLL directly. A Windows host that has MS-MPI need not have mpi4py."""
    mpi = ctypes.CDLL("msmpi.dll", winmode=0)  # 0 searches PATH too, as a C program does
    rank, size = ctypes.c_int(), ctypes.c_int()
    mpi.MPI_Init(None, None)
    mpi.MPI_Comm_rank(_COMM_WORLD, ctypes.byref(rank))
    mpi.MPI_Comm_size(_COMM_WORLD, ctypes.byref(size))
    to, source = ((rank.value + step) % size.value for step in (1, -1))
    data, status = ctypes.create_string_buffer(_SIZE), ctypes.create_string_buffer(_STATUS_BYTES)
    mpi.MPI_Sendrecv_replace(data, _SIZE, _BYTE, to, 0, source, 0, _COMM_WORLD, status)
    mpi.MPI_Finalize()


if __name__ == "__main__":
    (_through_msmpi if sys.argv[1:] == ["msmpi"] else _through_mpi4py)()
