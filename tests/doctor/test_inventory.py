"""Counting GPUs, and sharing them among workers."""

import os

import pytest

from pool._errors import PoolWarning, StartError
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
