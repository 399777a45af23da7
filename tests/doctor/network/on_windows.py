"""For the pool that tests/cluster/windows_pool.py opens under Wine, which has MS-MPI."""

import os
import sys
from unittest import mock

from pool._doctor.network import statements
from pool._doctor.network.collect import installed
from pool._doctor.network.collect.side_jobs import run_briefly
from tests.doctor.network.cases import findings, routes


def check(p):
    told = p.doctor("network").to_dict()
    assert routes(told) == [("within", "tcp", ["lo"], "confirmed")]
    # Wine cannot run mpiexec's manager, so the separate job fails, and is quoted.
    assert "smpd" in " ".join(findings(told)["no-own-report"]["evidence"])
    assert not any(finding["problem"] for finding in told["findings"])

    library, _ = installed.look()
    assert (library.vendor, library.launcher_kind) == ("Microsoft MPI", "msmpi")
    with mock.patch.dict(os.environ, statements.settings_for(library.vendor)):
        alone = [sys.executable, "-m", "pool._doctor.network.collect.side_program", "msmpi"]
        status, printed = run_briefly(alone, 120)
    assert status == 0 and "MPI Connectivity Table" in printed and "0:." in printed
