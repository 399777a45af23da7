"""Interrupting the benchmark at a known place."""

import os
import signal

import pytest


def interrupt_bench(p, channel, loop):
    """Worker 0 sends Ctrl-C to this process as it enters one of `loop`'s timed batches."""

    def arm(owner):
        from pool._doctor.network.collect import channels

        kind = getattr(channels, channel)
        original = getattr(kind, loop)

        def signalling(self, *args):
            if args[-2] == 16 and getattr(kind, loop) is signalling:  # only the curves have 16
                setattr(kind, loop, original)
                os.kill(owner, signal.SIGINT)
            return original(self, *args)

        setattr(kind, loop, signalling)

    p.spmd(arm, os.getpid(), ranks=[0])
    with pytest.raises(KeyboardInterrupt):
        p.bench("1M" if loop == "round_trips" else 4096)
