"""The private parts that pool/_ipyparallel leans on."""

import atexit
import inspect

import pytest
from ipykernel.kernelbase import Kernel
from ipyparallel import util
from ipyparallel.controller.hub import Hub
from ipyparallel.engine.app import IPEngine
from IPython.extensions.autoreload import superreload


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (Hub.finish_registration, "self heart"),
        (Hub.unregister_engine, "self ident msg"),
        (IPEngine.redirect_output, "self iopub_socket"),
        (IPEngine.init_signal, "self"),
        (IPEngine.register, "self"),
        (Kernel.pre_handler_hook, "self"),
        (Kernel.post_handler_hook, "self"),
        (util._disable_session_extract_dates, ""),
    ],
)
def test_signatures(function, parameters):
    assert list(inspect.signature(function).parameters) == parameters.split()


def test_what_is_overridden_is_still_called():
    source = inspect.getsource(IPEngine)
    assert "self.start_heartbeat(" in source
    assert "self.redirect_output(" in source
    assert "old_objects" in inspect.signature(superreload).parameters
    assert callable(atexit._clear) and callable(atexit._run_exitfuncs)
