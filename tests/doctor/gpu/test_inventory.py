"""Counting GPUs, and sharing them among workers."""

import os

import pytest

from pool._common.errors import PoolWarning, StartError
from pool._gpu import assign, inventory, remember_visible, visible_gpus
from pool._gpu.device import MASK


def test_workers_get_the_gpus_of_a_masked_parent_and_different_defaults(machine, monkeypatch):
    machine(*(f"gpu name={name}" for name in "abcd"))
    monkeypatch.setenv(MASK, "2,3")
    found = inventory()
    assert found.physical == 4
    seen = []
    for share in assign(found, 3, None):
        monkeypatch.setenv(MASK, share.env[MASK])
        assert visible_gpus() == share.gpus
        seen.append("".join(gpu.name for gpu in visible_gpus()))
    assert seen == ["cd", "dc", "cd"]


def test_workers_can_have_gpus_of_their_own(machine):
    found = inventory()
    assert [share.gpus for share in assign(found, 2, 1)] == [found.gpus[:1], found.gpus[1:]]
    assert assign(found, 1, 0)[0].env[MASK] == "-1"
    with pytest.raises(StartError, match=r"needs 3 GPUs.*Open at most 2 workers"):
        assign(found, 3, 1)


@pytest.mark.parametrize(
    ("gpus", "mask", "numbers"),
    [
        (["gpu"] * 3, None, ["0", "1"]),
        (["gpu"] * 3, "2,0", ["2", "0"]),
        (["gpu"] * 3, "1,2,x", None),
        (["gpu speed=1", "gpu speed=9"], None, None),  # CUDA_DEVICE_ORDER would change the numbers
    ],
)
def test_masks_are_numbers_where_that_is_safe(machine, monkeypatch, gpus, mask, numbers):
    machine(*gpus)
    if mask is not None:
        monkeypatch.setenv(MASK, mask)
    shares = assign(inventory(), 2, 1)
    assert [share.env[MASK] for share in shares] == (numbers or [s.gpus[0].uuid for s in shares])


def test_in_the_hosts_order_workers_differ_only_in_their_own_device(machine):
    machine(*["gpu"] * 5)
    for each, mask, own in (None, "0,1,2,3,4", [0, 1]), (2, "0,1,2,3", [0, 2]):
        shares = assign(inventory(), 2, each, "host")
        assert [(share.env[MASK], share.own) for share in shares] == [(mask, n) for n in own]


def test_a_mig_instance_can_be_selected_by_the_uuid_that_is_listed(machine, monkeypatch):
    machine("gpu", "mig name=x", "mig name=y uuid=MIG-77770000-0000-4000-8000-000000000000")
    monkeypatch.setenv(MASK, "MIG-7777")
    monkeypatch.setenv(MASK, assign(inventory(), 1, None)[0].env[MASK])
    assert [gpu.name for gpu in visible_gpus()] == ["y"]


def test_a_crashing_driver_counts_none_and_says_so(machine):
    machine("gpu", "fault call=cuInit segv")
    with pytest.warns(PoolWarning, match="SIGSEGV.*%pool doctor"):
        assert visible_gpus() == ()
    assert inventory().physical == 1


def test_a_remembered_list_serves_until_the_mask_changes(machine, monkeypatch, tmp_path):
    gpus = inventory().gpus
    os.remove(tmp_path / "calls")
    remember_visible(gpus)
    assert visible_gpus() == gpus
    assert not (tmp_path / "calls").exists()
    monkeypatch.setenv(MASK, "1")
    assert visible_gpus() == gpus[1:]
