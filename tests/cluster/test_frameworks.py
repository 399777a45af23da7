"""Real accelerate, Hugging Face and Lightning on the CPU, in blocks and in tasks by turns."""

import warnings

import pytest

import pool
from tests.cluster.test_torch import LIBRARY
from tests.conftest import close_current
from tests.support import Cells

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(300)]

# Each function gives its rank, its world's size and its weight. Each rank sees other data.
TRAINERS = """
    import logging, sys, tempfile, time, warnings, torch
    sys.modules["mpi4py"] = None  # the tests have it without an MPI library, and Lightning tries it

    def parts(stop):
        warnings.simplefilter("ignore"), logging.disable(logging.WARNING)
        torch.manual_seed(0)
        layer = torch.nn.Linear(1, 1)
        def loss(x):
            if stop:
                1 / (torch.distributed.get_rank() - 1)
            return (layer(x) ** 2).mean()
        return layer, loss, list(torch.arange(8.0)[:, None])

    def plain(stop=False):
        layer, loss, data = parts(stop)
        import os, torch.distributed as dist
        rank, size, model = 0, 1, layer
        if "RANK" in os.environ or dist.is_initialized():
            dist.init_process_group()
            rank, size = dist.get_rank(), dist.get_world_size()
            model = torch.nn.parallel.DistributedDataParallel(layer)
        loss(data[0]), model(data[rank]).sum().backward()
        return rank, size, layer.weight.grad.item()

    def module(base, stop):
        layer, loss, data = parts(stop)
        class Model(base):
            def forward(self, x, **_): return {"loss": loss(x)}
            def training_step(self, x): return loss(x)
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.01)
        model = Model()
        model.layer = layer
        return model, data

    def accelerate(stop=False):
        from accelerate import Accelerator
        own, (model, data) = Accelerator(cpu=True), module(torch.nn.Module, stop)
        loader = torch.utils.data.DataLoader(data, 2)
        wrapped, optimizer, loader = own.prepare(model, model.configure_optimizers(), loader)
        for x in loader:
            own.backward(wrapped(x)["loss"]), optimizer.step(), optimizer.zero_grad()
        return own.process_index, own.num_processes, model.layer.weight.item()

    def hugging_face(stop=False):
        from transformers import Trainer, TrainingArguments
        model, data = module(torch.nn.Module, stop)
        with tempfile.TemporaryDirectory() as folder:
            args = TrainingArguments(
                folder, use_cpu=True, per_device_train_batch_size=2, learning_rate=0.1,
                report_to=[], save_strategy="no", disable_tqdm=True,
            )
            Trainer(model, args, train_dataset=[{"x": x} for x in data]).train()
        return args.process_index, args.world_size, model.layer.weight.item()

    def lightning(stop=False):
        import lightning
        model, data = module(lightning.LightningModule, stop)
        trainer = lightning.Trainer(
            accelerator="cpu", devices=spmd.size, strategy="ddp" if spmd.size > 1 else "auto",
            max_epochs=1, barebones=True,
        )
        trainer.fit(model, torch.utils.data.DataLoader(data, 2))
        return trainer.global_rank, trainer.world_size, model.layer.weight.item()
"""


@pytest.fixture(scope="module")
def cells():
    close_current()
    with pool.open("local", 2, env={"PYTHONPATH": str(LIBRARY), "CUDA_VISIBLE_DEVICES": ""}) as p:
        made = Cells(p)
        made(TRAINERS)
        yield made


@pytest.mark.parametrize("train", ["plain", "accelerate", "hugging_face", "lightning"])
def test_training_by_turns(cells, train):
    def together():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*left PyTorch's process group")
            first, second = cells.values(f"{train}()")
        assert (first[:2], second[:2]) == ((0, 2), (1, 2)) and first[2] == second[2]
        return first[2]

    def sweep():
        trials = cells.pool.map(cells["trial"], range(4))
        assert len(set(trials)) == 1 and trials[0][:2] == (0, 1)
        return trials[0][2]

    cells.here(f"def trial(_): return {train}()")
    alone, weight = sweep(), together()
    assert alone != weight and (sweep(), together()) == (alone, weight)
    with pytest.raises(ZeroDivisionError) as caught:
        cells(f"{train}(stop=True)")
    assert "not stopped" not in str(caught.value)
    assert together() == weight
    assert cells.values(f"{train}()", ranks=[1])[0][:2] == (0, 1)
    assert (together(), sweep()) == (weight, alone)


def test_a_persistent_data_loader_outlives_a_stopped_block(cells):
    cells("loader = torch.utils.data.DataLoader(range(4), num_workers=1, persistent_workers=True)")
    assert cells.values("len(list(loader))") == [4, 4]
    with warnings.catch_warnings(), pytest.raises(ZeroDivisionError) as caught:
        warnings.simplefilter("ignore")
        cells("1 / spmd.rank, time.sleep(60)")
    assert "not stopped" not in str(caught.value)
    with warnings.catch_warnings(action="ignore"):
        assert cells.values("len(list(loader))") == [4, 4]
