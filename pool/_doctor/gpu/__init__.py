"""Account for every GPU that a process cannot use.

On the workers, or for them in their supervisor, and in the client for its own facts:
  collect                  gather the `facts`, mostly through probes in short-lived children
In the client:
  examine                  drive `collect`
  cards, jobs, case        join the facts into one picture of a host's GPUs
  rules                    turn that picture into findings, and touch nothing else
  evidence, advice         the observations and fixes that rules share
  sections, grid, report   group the workers that fare alike, and present them
"""

from pool._doctor.gpu.examine import examine_here, examine_pool
from pool._doctor.gpu.report import Report

__all__ = ["Report", "examine_here", "examine_pool"]
