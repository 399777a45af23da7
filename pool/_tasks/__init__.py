"""Independent pieces of work: futures, `map` and parallel loops.

The files here run on both sides. The rest is in `client`, `worker` and `parfor`.

ipyparallel's task scheduler decides which worker runs each task, and the task runs on that engine's
main thread, where a signal can stop it. What the scheduler carries is only a ticket. The worker
that gets one claims a task from the notebook directly, so values bypass the controller, and the
notebook knows what each worker is running: what to interrupt, and what to retry when it dies.
"""
