"""How the workers' environment differs from the notebook's, and what a module or program lacks.

In `collect`, on the workers, and in the client for its own facts:
  describe, packages          read a process's own facts
  targets, trial, redaction   try a module, library or program
  child                       the short-lived child in which it is tried
  elf, pe                     ask Linux's and Windows' loaders what is missing
In the client:
  examine, opening            gather the `facts`; the head uses `explain_start` too
  rules                       turn facts into findings, and touch nothing else
  report                      group the workers that fare alike
"""

from pool._doctor.environment.examine import examine_here, examine_pool
from pool._doctor.environment.opening import check_at_open, explain_start
from pool._doctor.environment.report import EnvironmentReport

__all__ = ["EnvironmentReport", "check_at_open", "examine_here", "examine_pool", "explain_start"]
