"""The queue's order, against a plain list."""

from hypothesis import given
from hypothesis import strategies as st

from pool._head.task_queue import TaskQueue

workers = st.sampled_from("abc")
steps = st.one_of(
    st.tuples(st.just("add"), st.none() | st.frozensets(workers), st.booleans()),
    st.tuples(st.just("take"), workers),
    st.tuples(st.just("remove"), st.integers(0, 30)),
)


@given(st.lists(steps, max_size=40))
def test_a_worker_gets_the_first_task_that_it_may_run(steps):
    queue, line = TaskQueue(), []
    for task, step in enumerate(steps):
        match step:
            case "add", eligible, first:
                queue.add(task, eligible, first=first)
                line.insert(
                    0 if first else len(line), (task, "abc" if eligible is None else eligible)
                )
            case "take", worker:
                gone = next((key for key, eligible in line if worker in eligible), None)
                assert queue.take(worker) == gone
                line = [entry for entry in line if entry[0] != gone]
            case "remove", gone:
                queue.remove(gone)
                line = [entry for entry in line if entry[0] != gone]
        assert bool(queue) == bool(line)
