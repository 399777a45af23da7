import signal

from pool._common.python_internals import raw_environment, set_signal_handler, variables_among


def test_the_environment(monkeypatch):
    monkeypatch.delenv("POOL_UNSET", raising=False)
    before = raw_environment()
    monkeypatch.setenv("POOL_SET", "é")
    assert raw_environment() != before
    assert variables_among(("POOL_SET", "POOL_UNSET")) == {"POOL_SET": "é"}
    monkeypatch.delenv("POOL_SET")
    assert raw_environment() == before


def test_a_signal_handler():
    before = set_signal_handler(signal.SIGINT, print)
    assert signal.signal(signal.SIGINT, before) is print
