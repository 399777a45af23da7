"""The same calls on the pool, Monarch, Ray and Dask, each with 8 local workers and its defaults.

`python -m benchmarks.contenders NAME` measures one and prints JSON. Each imports what it needs
itself, so that its opening includes that.
"""

import json
import sys
import time

import psutil

from benchmarks.measure import median_seconds, seconds
from benchmarks.peers import WORKERS, dask_client

CALLS = 300
FUTURES = 5000
LENGTH = 12_500_000
# One number from every page, so that memory which is only mapped is paid for as well.
PAGE = 4096 // 8


def same(x=0):
    return x


def touch(array):
    return float(array[::PAGE].sum())


def new_array():
    import numpy as np

    return np.arange(LENGTH, dtype=float)


class Pool:
    def __init__(self):
        import pool

        self.pool = pool.open("local", WORKERS)
        self.close = self.pool.close

    def everywhere(self):
        return self.pool.spmd(same).gather()

    def futures(self, count):
        return [future.result() for future in [self.pool.submit(same, i) for i in range(count)]]

    def send(self, array):
        return self.pool.spmd(touch, array).gather()

    def hold(self):
        self.held = self.pool.spmd(new_array, workers=1)

    def read(self):
        return self.held[0]


class Monarch:
    def __init__(self):
        from monarch.actor import Actor, endpoint, this_host

        class Worker(Actor):
            @endpoint
            def same(self, x=0):
                return x

            @endpoint
            def touch(self, array):
                return touch(array)

            @endpoint
            def hold(self):
                self.held = new_array()

            @endpoint
            def read(self):
                return self.held

        self.processes = this_host().spawn_procs(per_host={"workers": WORKERS})
        self.all = self.processes.spawn("workers", Worker)
        self.each = [self.all.slice(workers=rank) for rank in range(WORKERS)]

    def close(self):
        self.processes.stop().get()

    def everywhere(self):
        return list(self.all.same.call().get().values())

    def futures(self, count):
        futures = [self.each[i % WORKERS].same.call_one(i) for i in range(count)]
        return [future.get() for future in futures]

    def send(self, array):
        return list(self.all.touch.call(array).get().values())

    def hold(self):
        self.each[0].hold.call_one().get()

    def read(self):
        return self.each[0].read.call_one().get()


class Ray:
    def __init__(self):
        import ray

        @ray.remote(num_cpus=0)
        class Worker:
            def call(self, function, *arguments):
                return function(*arguments)

            def same(self):
                return 0

            def hold(self):
                self.held = new_array()

            def read(self):
                return self.held

        ray.init(num_cpus=WORKERS, include_dashboard=False, log_to_driver=False)
        self.ray, self.close, self.task = ray, ray.shutdown, ray.remote(same)
        self.each = [Worker.remote() for _ in range(WORKERS)]

    def everywhere(self):
        return self.ray.get([worker.same.remote() for worker in self.each])

    def futures(self, count):
        return self.ray.get([self.task.remote(i) for i in range(count)])

    def send(self, array):
        stored = self.ray.put(array)
        return self.ray.get([worker.call.remote(touch, stored) for worker in self.each])

    def hold(self):
        self.ray.get(self.each[0].hold.remote())

    def read(self):
        return self.ray.get(self.each[0].read.remote())


class Dask:
    def __init__(self):
        self.cluster = dask_client()
        self.client = self.cluster.__enter__()

    def close(self):
        self.cluster.__exit__(None, None, None)

    def everywhere(self):
        return list(self.client.run(same).values())

    def futures(self, count):
        return self.client.gather([self.client.submit(same, i, pure=False) for i in range(count)])

    def send(self, array):
        key = (future := self.client.scatter(array, broadcast=True, hash=False)).key
        sums = self.client.run(lambda dask_worker: touch(dask_worker.data[key]))
        future.release()
        return list(sums.values())

    def hold(self):
        self.held = self.client.submit(new_array)

    def read(self):
        return self.held.result()


def measure(kind):
    began = time.perf_counter()
    contender = kind()
    assert contender.everywhere() == [0] * WORKERS
    figures = {"open": time.perf_counter() - began}
    time.sleep(2)  # let start-up work settle
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    figures["memory"] = sum(process.memory_full_info().pss for process in processes) / 1e6
    figures["everywhere"] = median_seconds(contender.everywhere, CALLS)
    figures["future"] = median_seconds(lambda: contender.futures(1), CALLS)
    assert contender.futures(100) == list(range(100))
    figures["futures"] = seconds(lambda: contender.futures(FUTURES))

    array = new_array()

    def change():
        array[0] += 1

    figures["send"] = median_seconds(lambda: contender.send(array), 5, change)
    contender.hold()
    figures["read"] = median_seconds(lambda: touch(contender.read()), 5)
    figures["copy"] = median_seconds(array.copy, 9)
    contender.close()
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(globals()[sys.argv[1]])))
