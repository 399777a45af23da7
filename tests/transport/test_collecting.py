"""An interrupted `open` leaves a mailbox that nobody closes."""

import subprocess
import sys

PROGRAM = """
import gc
from pool._transport.addresses import Peer
from pool._transport.mailbox import Mailbox
from pool._transport.sockets import LOOPBACK, Keys

mailbox = Mailbox(Keys.generate(), Peer("here", LOOPBACK, 0, None), LOOPBACK)
mailbox.send([mailbox.peer], "label", [memoryview(b"content")])
mailbox.itself = mailbox
del mailbox
gc.collect()
print("collected")
"""


def test_collecting_an_open_mailbox_does_not_hang():
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=60)
    assert said == "collected\n"
