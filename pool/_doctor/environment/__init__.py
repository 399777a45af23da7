"""How the workers' environment differs from the notebook's, and what a module or program lacks.

describe, packages          read a process's own facts
targets, trial, child       try a module, library or program in a child process
elf, pe                     ask Linux's and Windows' loaders what is missing
differences, failures       turn facts into findings, and touch nothing else
examine_pool, opening            gather from a pool
stories, report             group the workers that fare alike, and present them
"""

from pool._doctor.environment.examine import examine_here, examine_pool
from pool._doctor.environment.opening import check_at_open, explain_start
from pool._doctor.environment.report import EnvironmentReport

__all__ = ["EnvironmentReport", "check_at_open", "examine_here", "examine_pool", "explain_start"]
