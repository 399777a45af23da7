"""A stand-in for the head of a pool too large for a test machine: 8 hosts of 32 busy workers.

python -m tests.lab.large_head pool._head NAME     (a record knows its head by those last words)
"""

import os
import random
import sys

import zmq

from pool._client.launch import PoolRequest, draft_record
from pool._transport.sockets import Keys, listen, new_socket, pack, unpack

HOSTS, EACH, LOST = 8, 32, 200


def gpus_of(host):
    return [
        {
            "uuid": f"GPU-{host}-{n}",
            "name": "<b>A100</b>",
            "pci": f"0000:0{n}:00.0",
            "memory": 2**35,
        }
        for n in range(2)
    ]


def usage_of(host):
    ranks = range(host * EACH, (host + 1) * EACH)
    answer = {
        "workers": {rank: {"cpu": random.randrange(101), "memory": 2**30} for rank in ranks},
        "gpus": [
            {"uuid": gpu["uuid"], "use": random.randrange(50, 101), "used": 2**34}
            for gpu in gpus_of(host)
        ],
    }
    return {"ranks": list(ranks), "answer": answer}


def main(name):
    random.seed(0)
    record, *_ = draft_record(PoolRequest.read("local", HOSTS * EACH, name, False, {}))
    socket = new_socket(zmq.ROUTER)
    record.pid, record.port = os.getpid(), listen(socket, Keys(*record.keys), record.listen)
    record.create_folder()
    workers = {
        rank: {"host": f"node{rank // EACH}", "state": "ready", "reason": ""}
        | {"gpus": gpus_of(rank // EACH), "physical": 2}
        for rank in range(HOSTS * EACH)
    }
    workers[LOST] |= {"state": "lost", "reason": "it ran out of memory"}
    job = {"id": "1", "title": "", "state": "running", "reason": "", "ends": None}
    while True:
        client, data = socket.recv_multipart()
        message = unpack(data)
        if message["kind"] == "close":
            return
        replies = []
        if message["kind"] == "query":
            question = message["question"]
            replies = [pack("queried", question=question, **usage_of(h)) for h in range(HOSTS)]
        if message["kind"] == "replace":
            for rank in message["ranks"]:
                workers[rank] |= {"state": "ready", "reason": ""}
        if message["kind"] in ("hello", "replace"):
            replies = [pack("state", state="open", ending=None, workers=workers, job=job)]
        if "ask" in message:
            replies.append(pack("answer", ask=message["ask"], idle=0, declared={}))
        for reply in replies:
            socket.send_multipart([client, reply])


if __name__ == "__main__":
    main(sys.argv[-1])
