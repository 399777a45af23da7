"""`Pool`'s methods for futures and loops."""

from pool._arrays.methods import ArrayMethods


class TaskMethods(ArrayMethods):
    pass
