"""A pool as a Microsoft HPC Pack job, through the head node's REST API."""

from pool._schedulers.hpcpack.scheduler import HpcPackScheduler

__all__ = ["HpcPackScheduler"]
