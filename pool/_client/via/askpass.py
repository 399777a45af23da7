"""`python askpass.py PROMPT`: pass one of ssh's questions to the client, and print its answer.

It is run as a file, and imports nothing of the package.
"""

import json
import os
import socket
import sys

VARIABLE = "POOL_ASKPASS"  # the client's port, and the word that it expects

if __name__ == "__main__":
    port, word = os.environ[VARIABLE].split()
    with socket.create_connection(("127.0.0.1", int(port))) as client:
        question = [word, " ".join(sys.argv[1:]), os.environ.get("SSH_ASKPASS_PROMPT", "")]
        client.sendall(json.dumps(question).encode() + b"\n")
        answer = client.makefile("rb").readline()
    sys.stdout.buffer.write(answer)
    sys.exit(not answer)
