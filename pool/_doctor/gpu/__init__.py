"""Account for every GPU that a process cannot use.

process, survey   gather facts, the second through probes in child processes
cards, case       join the facts into one picture of a host's GPUs
rules             turn that picture into findings, and touch nothing else
stories, report   group the workers that fare alike, and present them
"""

from pool._doctor.gpu.examine import examine_here, examine_pool
from pool._doctor.gpu.report import Report

__all__ = ["Report", "examine_here", "examine_pool"]
