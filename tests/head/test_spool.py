import os
import tracemalloc

from pool._head.spool import Backlog


def test_what_waits_for_an_absent_client_is_bounded_in_memory():
    backlog = Backlog()
    tracemalloc.start()
    for number in range(100):
        backlog.append(bytes([number]) * 2**20)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20 * 2**20
    assert all(backlog.popleft() == bytes([number]) * 2**20 for number in range(100))
    assert not backlog and os.fstat(backlog.spool._file.fileno()).st_size == 0
