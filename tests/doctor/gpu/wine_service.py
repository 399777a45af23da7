"""Run the doctor as a Windows service, and save its facts in the file that the argument names."""

import ctypes
import os
import sys
import traceback
from ctypes import WINFUNCTYPE, byref, c_uint32, c_void_p, c_wchar_p
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3]))
services = ctypes.WinDLL("advapi32")
services.RegisterServiceCtrlHandlerW.restype = c_void_p
OWN_PROCESS, STOPPED, RUNNING = 0x10, 1, 4
ignore_requests = WINFUNCTYPE(None, c_uint32)(lambda request: None)


@WINFUNCTYPE(None, c_uint32, c_void_p)
def serve(count, arguments):
    handle = c_void_p(services.RegisterServiceCtrlHandlerW("doctor", ignore_requests))
    services.SetServiceStatus(handle, byref((c_uint32 * 7)(OWN_PROCESS, RUNNING)))
    partial = Path(sys.argv[1] + ".part")
    try:
        from pool._doctor.gpu import examine_here

        examine_here().save(partial)
    except BaseException:
        partial.write_text(traceback.format_exc())
    os.replace(partial, sys.argv[1])
    services.SetServiceStatus(handle, byref((c_uint32 * 7)(OWN_PROCESS, STOPPED)))


class Entry(ctypes.Structure):
    _fields_ = (("name", c_wchar_p), ("main", type(serve)))


services.StartServiceCtrlDispatcherW((Entry * 2)(Entry("doctor", serve)))
