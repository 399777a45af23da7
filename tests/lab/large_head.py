"""A stand-in for the head of a pool too large for a test machine: 8 hosts of 32 busy workers.

python -m tests.lab.large_head pool._head NAME     (a record knows its head by those last words)
"""

import os
import random
import sys

import msgspec
import zmq
from msgspec.structs import replace

from pool._client.launch import PoolRequest, draft_record
from pool._gpu import Gpu
from pool._protocol import control
from pool._protocol.control import WorkerInfo, WorkerState
from pool._protocol.messages import encode
from pool._transport.sockets import Keys, listen, new_socket

HOSTS, EACH, LOST = 8, 32, 200


def gpus_of(host):
    return tuple(Gpu(f"GPU-{host}-{n}", "<b>A100</b>", f"0000:0{n}:00.0", 2**35) for n in range(2))


def usage_of(host, request):
    ranks = list(range(host * EACH, (host + 1) * EACH))
    workers = {rank: (random.randrange(101), 2**30) for rank in ranks}
    gpus = [
        {"uuid": g.uuid, "use": random.randrange(50, 101), "used": 2**34} for g in gpus_of(host)
    ]
    return control.Usage(workers, gpus, "", id=request.id, ranks=ranks)


def main(name):
    random.seed(0)
    record, *_ = draft_record(PoolRequest.read("local", HOSTS * EACH, name, False, {}))
    socket = new_socket(zmq.ROUTER)
    record.pid, record.port = os.getpid(), listen(socket, Keys(*record.keys), record.listen)
    record.create_folder()
    workers = {
        rank: WorkerInfo(f"node{host}", WorkerState.READY, gpus=gpus_of(host), physical=2)
        for rank in range(HOSTS * EACH)
        for host in [rank // EACH]
    }
    workers[LOST] = replace(workers[LOST], state=WorkerState.LOST, reason="it ran out of memory")
    status = control.PoolStatus(
        control.PoolState.OPEN, control.JobInfo("1", "", "running"), workers
    )
    while True:
        client, data = socket.recv_multipart()
        match request := msgspec.msgpack.decode(data, type=control.FromClient):
            case control.Close():
                return
            case control.Hello():
                replies = [status, control.Welcome(id=request.id)]
            case control.GetUsage():
                replies = [usage_of(host, request) for host in range(HOSTS)]
            case control.GetActivity():
                replies = [control.Activity(0, id=request.id)]
            case control.Replace(ranks):
                for rank in ranks:
                    workers[rank] = replace(workers[rank], state=WorkerState.READY, reason="")
                replies = [status, control.Acknowledged(id=request.id)]
            case _:
                replies = []
        for reply in replies:
            socket.send_multipart([client, encode(reply)])


if __name__ == "__main__":
    main(sys.argv[-1])
