"""Steering messages only ever gain fields, so that any later release can look after a pool."""

import json

import msgspec
import numpy as np
import pytest

import pool
from pool._client.control import observe
from pool._head.jobs import JobWatch
from pool._protocol import control
from pool._protocol.messages import Request, encode
from pool._schedulers import JobStatus
from pool._state.jobs import job_request
from pool._state.pools import pools_folder, read_record

WORKER = {"host": "n1", "state": "ready", "identity": "e", "peer": ["n1", "10.0.0.1", 5, None]}
# As the first release with this protocol writes them. Never change one: add another.
WRITTEN = [
    (control.Hello(2, True, 7, id=1), {"kind": "hello", "protocol": 2, "owns": True, "pid": 7}),
    (control.Close("why", id=1), {"kind": "close", "reason": "why"}),
    (control.Leave(id=1), {"kind": "leave"}),
    (control.GetActivity(id=1), {"kind": "glance"}),
    (control.GetStacks(ranks=[0], id=1), {"kind": "stacks", "ranks": [0]}),
]
ANSWERED = [
    {"kind": "welcome", "id": 1, "epoch": 2, "client_info": {"mux": 5}},
    {"kind": "activity", "id": 1, "idle": 0.5},
    {"kind": "stack-frames", "id": 1, "ranks": [0], "stacks": {0: [["a.py", 1, "f", ""]]}},
    {"kind": "state", "state": "open", "workers": {0: WORKER}, "ending": {"reason": "why"}},
]


@pytest.mark.parametrize(("message", "fields"), WRITTEN)
def test_requests_are_written_as_they_were(message, fields):
    assert msgspec.msgpack.decode(encode(message)).items() >= (fields | {"id": 1}).items()


@pytest.mark.parametrize("fields", ANSWERED)
def test_replies_are_read_as_they_were_and_new_fields_pass(fields):
    data = msgspec.msgpack.encode(fields | {"added_later": 1})
    read = msgspec.msgpack.decode(data, type=control.ToClient)
    assert msgspec.to_builtins(read).keys() >= fields.keys()


def test_text_from_an_undecodable_name_still_travels():
    data = encode(control.Close("/caf\udce9"))
    assert msgspec.msgpack.decode(data, type=control.FromClient).reason == "/caf\\udce9"


@pytest.mark.parametrize("reason", ["why", "caf\udce9"])
def test_numpy_scalars_travel_as_plain_values(reason):
    sent = control.JobInfo(np.str_("7"), reason=reason, ends=np.float64(1.5))
    read = msgspec.msgpack.decode(encode(sent), type=control.JobInfo)
    assert (read.id, read.ends) == ("7", 1.5)


def test_a_scheduler_that_is_loose_with_types_still_gives_a_readable_status(p):
    job = JobWatch(0, job_request(read_record(p.name)), [0], print)
    job.id, job.status = 17, JobStatus("running", None)
    read = msgspec.msgpack.decode(encode(job.info), type=control.JobInfo)
    assert (read.id, read.state, read.reason) == ("17", "running", "")


def test_a_request_of_a_later_release_is_refused_and_harms_nothing(p):
    class Later(Request, tag="later", frozen=True):
        pass

    with observe(read_record(p.name)) as other:
        with pytest.raises(pool.PoolError, match="cannot be done from here"):
            other.head.request(Later(), control.Acknowledged, 10)
        assert other.stacks() == "[0-3] idle"


def test_a_record_of_format_1_keeps_its_job_through_a_save(p):
    content = json.loads((pools_folder() / p.name / "record.json").read_text())
    assert (content["format"], content.pop("jobs")) == (2, [p.job.id])
    path = pools_folder() / "format-1" / "record.json"
    path.parent.mkdir()
    path.write_text(json.dumps(content | {"name": "format-1", "format": 1, "job_id": "17"}))
    record = read_record("format-1")
    record.closed = True
    record.save()
    saved = json.loads(path.read_text())
    assert (record.jobs, saved["format"], saved["job_id"]) == (["17"], 1, "17")


def test_the_head_logs_what_happens_when_asked_to(no_pool, monkeypatch, caplog):
    monkeypatch.setenv("POOL_LOG_LEVEL", "info")
    with caplog.at_level("INFO", "pool"), pool.open("local", 1) as p:
        pass
    assert "has joined, for the ranks [0]" in p.logs() and "ends: it was closed" in p.logs()
    assert f"The pool {p.name} is open" in caplog.messages
