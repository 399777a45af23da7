"""100 MB to 8 local workers, and back from one. Whoever receives it reads all of it."""

import numpy as np

import pool
from benchmarks.measure import Comparison, median_seconds, report
from benchmarks.peers import WORKERS, dask_client, ipyparallel_client

REPEATS = 5
# One number from every page, so that memory which is only mapped is paid for as well.
PAGE = 4096 // 8
data = np.random.default_rng(0).random(12_500_000)


def change() -> None:
    data[0] += 1


def main() -> None:
    with pool.open("local", WORKERS) as p:
        names = {"data": data}

        def use() -> None:
            p.run_cell(f"data[::{PAGE}].sum();", names)

        changed = median_seconds(use, REPEATS, change)
        unchanged = median_seconds(use, REPEATS)
        p.run_cell("copy = data + 1", names, workers=1)
        read = median_seconds(lambda: names["copy"][0][::PAGE].sum(), REPEATS)

    with ipyparallel_client() as client:

        def push_and_use() -> None:
            client[:].push({"data": data}, block=True)
            client[:].execute(f"data[::{PAGE}].sum();", block=True)

        def prepare() -> None:
            client.purge_everything()
            change()

        push = median_seconds(push_and_use, REPEATS, prepare)
        pull = median_seconds(
            lambda: client[0].pull("data", block=True)[::PAGE].sum(), REPEATS, prepare
        )

    with dask_client() as client:

        def scatter_and_use() -> None:
            key = (future := client.scatter(data, broadcast=True, hash=False)).key
            client.run(lambda dask_worker: dask_worker.data[key][::PAGE].sum())
            future.release()

        scatter = median_seconds(scatter_and_use, REPEATS, change)

    report(
        f"100 MB, {WORKERS} local workers; median of {REPEATS}",
        [
            Comparison("changed array to all", changed, "ipyparallel push", push, "faster", 15),
            Comparison("changed array to all", changed, "Dask scatter", scatter, "faster", 2),
            Comparison("read from one", read, "ipyparallel pull", pull, "faster", 3),
        ],
    )
    print(
        f"\nThe same cell with the array unchanged, which is only hashed: {unchanged * 1e3:.0f} ms"
    )


if __name__ == "__main__":
    main()
