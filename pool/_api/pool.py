"""`Pool`, put together from its parts."""

from pool._api.array_methods import ArrayMethods
from pool._api.task_methods import TaskMethods


class Pool(TaskMethods, ArrayMethods):
    """Made by `pool.open` or `pool.attach`. As a context manager, it closes at the end."""

    __module__ = "pool"
