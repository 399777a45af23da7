"""The network between the laptop and its login node, as ssh's ProxyCommand: wire.py FOLDER PORT.

Files in FOLDER control it:
    cut        While it exists, nothing passes, and no connection can be made. One that had
               something to pass is broken when it is removed.
    cut-after  Becomes `cut` once a connection has carried that many bytes more.
    delay      Seconds each way, for connections made from now on.
"""

import contextlib
import os
import queue
import socket
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
cut, trigger = folder / "cut", folder / "cut-after"
delay = float((folder / "delay").read_text()) if (folder / "delay").exists() else 0
counted = 0


def count(size):
    global counted
    with contextlib.suppress(OSError, ValueError):
        limit = int(trigger.read_text())
        counted += size
        if counted > limit:
            counted = 0
            trigger.rename(cut)


def receive(source, under_way):
    with contextlib.suppress(OSError):
        while data := os.read(source, 2**20):
            under_way.put((time.monotonic() + delay, data))
    under_way.put((0, b""))


def deliver(under_way, target):
    with contextlib.suppress(OSError), open(target, "wb") as out:
        while (arrival := under_way.get())[1] and not cut.exists():
            time.sleep(max(0, arrival[0] - time.monotonic()))
            out.write(arrival[1])
            out.flush()
            count(len(arrival[1]))
        while cut.exists() and arrival[1]:
            time.sleep(0.05)
    os._exit(0)


if cut.exists():
    sys.exit("No route to host")
server = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for source, target in ((0, server.fileno()), (server.fileno(), 1)):
    under_way = queue.SimpleQueue()
    threading.Thread(target=receive, args=(source, under_way)).start()
    threading.Thread(target=deliver, args=(under_way, target)).start()
