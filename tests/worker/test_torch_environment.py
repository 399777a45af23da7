"""What a block tells torch.distributed. tests/cluster/test_torch.py has PyTorch itself."""

import os

from pool._transport.addresses import Peer
from pool._worker.torch import environment

PLACE = "[os.getenv(n) for n in ('RANK', 'WORLD_SIZE', 'LOCAL_RANK', 'LOCAL_WORLD_SIZE')]"


def test_blocks_have_the_variables_and_tasks_do_not(p, cells):
    cells["os"] = os
    assert cells.values(PLACE, ranks="1,3") == [["0", "2", "0", "2"], ["1", "2", "1", "2"]]
    (address, port), *others = cells.values("os.getenv('MASTER_ADDR'), os.getenv('MASTER_PORT')")
    assert address == "127.0.0.1" and int(port) > 1024 and others == [(address, port)] * 3
    assert p.client[:].apply_sync(os.getenv, "RANK") == [None] * 4
    assert p.map(os.getenv, ["LOCAL_RANK", "MASTER_PORT"]) == [None, None]


def test_the_users_settings_win_but_not_one_rank_for_all(cells, monkeypatch):
    cells["os"] = os
    monkeypatch.setenv("MASTER_PORT", "29500")
    monkeypatch.setenv("RANK", "7")
    assert cells.values("os.getenv('MASTER_PORT'), os.getenv('RANK')")[1] == ("29500", "1")
    cells("import os; os.environ.update(LOCAL_RANK='-1')")
    assert cells.values("os.environ.pop('LOCAL_RANK')") == ["-1"] * 4
    monkeypatch.setenv("POOL_TORCH_ENV", "0")
    assert cells.values(PLACE)[1] == ["7", None, None, None]


def test_local_rank_counts_within_a_host_and_is_0_with_a_gpu(monkeypatch):
    peers = [Peer(host, "192.0.2.1", 5000, None) for host in "abab"]
    monkeypatch.setattr(environment, "visible_gpus", tuple)
    values = environment.describe(1, 3, peers)
    assert (values["LOCAL_RANK"], values["LOCAL_WORLD_SIZE"]) == ("1", "2")
    monkeypatch.setattr(environment, "visible_gpus", lambda: ["a GPU"])
    assert environment.describe(1, 3, peers)["LOCAL_RANK"] == "0"
