"""`spmd.comm`, and what MPI changes about messages and faults."""

import os

import numpy as np
import pytest

import pool
from tests.api import faults

pytestmark = pytest.mark.cluster


def test_comm_is_mpi4pys_own_for_the_blocks_ranks(cells):
    cells("from mpi4py import MPI")
    assert cells.values("type(spmd.comm) is MPI.Intracomm") == [True] * 4
    both = "spmd.comm.allgather((spmd.rank, spmd.comm.rank, MPI.COMM_WORLD.rank))"
    assert cells.values(both, ranks=[1, 3]) == [[(0, 0, 1), (1, 1, 3)]] * 2
    assert cells.values("spmd.comm.size", ranks=[2]) == [1]


def test_a_script_may_start_and_end_mpi_as_it_always_did(cells):
    cells("from mpi4py import MPI\nMPI.Init()\nlevel = MPI.Init_thread()\nMPI.Finalize()")
    assert cells.values("spmd.comm.allreduce(level == MPI.THREAD_MULTIPLE)") == [4] * 4


def test_some_ranks_alone_may_use_comm(cells):
    for _ in range(2):
        cells("""
            got = None
            if spmd.rank == 0: spmd.comm.send('hello', 1)
            if spmd.rank == 1: got = spmd.comm.recv()
        """)
        assert cells["got"] == [None, "hello", None, None]


def test_a_raw_message_never_reaches_a_later_block(cells):
    with pytest.raises(ZeroDivisionError):
        cells("spmd.comm.send('stale', 0); spmd.barrier(); 1 / 0")
    cells("spmd.rank == 1 and spmd.comm.send('fresh', 0)\ngot = spmd.rank or spmd.comm.recv()")
    assert cells["got"][0] == "fresh"


def test_a_communicator_that_is_kept_stays_good_and_the_rest_are_freed(cells):
    cells("kept = spmd.comm", workers=2)
    cells("spmd.comm.Free()", workers=2)
    handles = {cells.values("spmd.comm.py2f()", workers=2)[0] for _ in range(70)}
    assert len(handles) < 50
    assert cells.values("kept.allreduce(1)", workers=2) == [2, 2]


def test_arrays_travel_by_mpi_as_buffers(cells):
    cells("""
        import numpy as np
        got = spmd.send_receive(np.ones(500_000), (spmd.rank + 1) % 4, (spmd.rank - 1) % 4)
        shared = any('memfd:pool' in line for line in open('/proc/self/maps'))
        owner = got
        while (base := getattr(owner, 'base', getattr(owner, 'obj', None))) is not None:
            owner = base
        landed_in = type(owner).__name__, str(owner.dtype), owner.nbytes
        del got, owner
    """)
    assert cells["shared"] == [False] * 4
    assert cells["landed_in"] == [("ndarray", "uint8", 4_000_000)] * 4  # no pickle held a copy


def test_messages_of_any_make_keep_their_order(cells):
    cells["values"] = [np.arange(10**6), "small", [np.ones(9)] * 1, [*np.eye(20_000, 3)], b"", 7]
    cells("""
        import pickle
        for value in values:
            spmd.send(value, (spmd.rank + 1) % 4, 'x' * 40_000)
        same = [pickle.dumps(spmd.receive(), 4) == pickle.dumps(value, 4) for value in values[:3]]
        rest = [len(spmd.receive()), spmd.receive(), spmd.receive()]
    """)
    assert cells["same"] == [[True] * 3] * 4
    assert cells["rest"] == [[20_000, b"", 7]] * 4


def test_a_sender_that_goes_on_to_other_work_does_not_hold_up_its_receiver(cells, tmp_path):
    cells["flag"] = tmp_path / "received"
    cells("""
        import time, numpy as np
        if spmd.rank == 0:
            for _ in range(200):
                spmd.send(np.ones(20_000), 1)
        if spmd.rank == 1:
            for _ in range(200):
                spmd.receive()
            flag.touch()
        while not flag.exists():
            time.sleep(0.01)
    """)


def test_a_large_sum_adds_in_rank_order(cells):
    cells["terms"] = terms = np.random.default_rng(0).normal(size=(4, 200_001))
    total = cells.values("spmd.plus(terms[spmd.rank])")
    assert np.array_equal(total, [terms[0] + terms[1] + terms[2] + terms[3]] * 4)


def test_a_large_sum_of_each_kind_of_number(cells):
    cells("""
        import numpy as np
        ramps = [(np.arange(2**20 + 1) % 7).astype(code) for code in 'bHilefdgFDG']
        totals = [spmd.plus(ramp) for ramp in ramps]
        right = [a.dtype == b.dtype and (a == b * 4).all() for a, b in zip(totals, ramps)]
        del ramps, totals
    """)
    assert cells["right"] == [[True] * 11] * 4


@pytest.mark.parametrize("activity", ["receive", "collective"])
@pytest.mark.parametrize("fault", ["exception", "interrupt"])
def test_the_spmd_calls_fail_fast_and_the_pool_goes_on(cells, tmp_path, fault, activity):
    cells["flag"] = flag = str(tmp_path / "flag")
    kind, text = faults.OUTCOMES[fault]
    with faults.interrupting_when(lambda: os.path.exists(flag)), pytest.raises(kind, match=text):
        cells(faults.source(fault, activity))
    assert cells.values("spmd.comm.allreduce(spmd.plus(1))") == [16] * 4


def test_a_sum_cut_short_leaves_nothing_for_the_next(cells):
    for delay in (0.003, 0.01, 0.03):
        with pytest.raises(ValueError, match="struck"):
            cells(f"""
                import signal, numpy as np
                def strike(*_): raise ValueError('struck')
                stale = np.ones(2_000_000)
                signal.signal(signal.SIGALRM, strike)
                spmd.barrier()
                spmd.rank == 1 and signal.setitimer(signal.ITIMER_REAL, {delay})
                while True: spmd.plus(stale)
            """)
        assert cells.values("set(spmd.plus(stale * 2))") == [{8}] * 4


def test_an_exception_at_any_line_of_a_swap_frees_no_buffer_that_mpi_uses(cells):
    """As from a signal handler. The arrays are so large that freeing them unmaps them."""
    cells("""
        import sys, numpy as np
        stale = np.ones(5_000_000)
        def strike_at(left):
            def trace(frame, event, _):
                nonlocal left
                if frame.f_code.co_name == '_swap':
                    left -= event == 'line'
                    if not left:
                        raise ValueError('struck')
                    return trace
            sys.settrace(trace)
    """)
    for line in range(6, 20):
        with pytest.raises(ValueError, match="struck"):
            cells(f"spmd.rank == 1 and strike_at({line}); spmd.plus(stale)")
        assert cells.values("bool((spmd.plus(stale * 2) == 8).all())") == [True] * 4


def test_ranks_stuck_in_raw_mpi_are_named_and_a_restart_recovers(cells):
    with pytest.raises(ValueError, match=r"(?s)Workers 1-3 have not stopped.*%pool restart"):
        cells("""
            comm = spmd.comm
            spmd.barrier()
            if spmd.rank == 0:
                [comm.recv() for _ in range(3)]
                raise ValueError
            comm.send('on my way', 0), comm.Barrier()
        """)
    assert "comm.Barrier()" in cells.pool.stacks()
    assert "%pool restart" in repr(cells.pool)
    with pytest.raises(pool.ConfigError, match=r"Workers 1-3 cannot be repaired.*%pool restart"):
        cells.pool.repair()
    cells.pool.restart()
    assert cells.values("spmd.comm.allreduce(1)") == [4] * 4


def test_a_crash_has_its_line_and_the_other_workers_can_still_be_read(cells):
    cells("import numpy as np; saved = np.full(100_000, spmd.rank)")
    with pytest.raises(pool.WorkerLostError, match=r"(?s)SIGSEGV .*string_at.*%pool restart"):
        cells(faults.source("segfault", "collective"))
    assert cells["saved"][2][-1] == 2
    cells.pool.restart()
    with pytest.raises(pool.WorkerLostError, match=r"(?s)MPI_Abort|exited with code 3"):
        cells("spmd.comm.Abort(3) if spmd.rank == 2 else spmd.barrier()")
    cells.pool.restart()
    assert cells.values("spmd.plus(1)") == [4] * 4
