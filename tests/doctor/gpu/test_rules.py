"""The rules, from facts alone."""

import re
from pathlib import Path

import pytest

from pool._doctor.gpu.case import Case
from pool._doctor.gpu.facts import BusDevice, Compiler, Direct3D
from pool._doctor.gpu.rules import RULES
from tests.doctor.gpu import catalogue
from tests.doctor.gpu.catalogue import EXAMPLES, WINDOWS_7, WINDOWS_11, with_cupy
from tests.doctor.gpu.hosts import (
    MIG,
    PCI,
    UUID,
    alone,
    as_worker,
    blocked,
    change,
    cuda,
    findings,
    healthy,
    in_job,
    in_slurm,
    masked,
    nvml,
    on_windows,
    only,
    pooled,
    with_cuda,
    without_gpus,
)

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.cause)


@each_example
def test_a_cause_is_found(example):
    report = alone(example.facts)
    [found] = [found for found in findings(report) if found["cause"] == example.cause]
    assert found["confidence"] == example.confidence
    assert (found["gpus"] if found["costs_gpu"] else []) == [PCI[gpu] for gpu in example.lost]
    assert example.fix in found["fix"]
    assert found["evidence"]
    assert "None" not in str(report)


@each_example
def test_a_near_miss_does_not_fire(example):
    assert example.cause not in [found["cause"] for found in findings(alone(example.near_miss))]


@each_example
def test_each_missing_gpu_has_one_cause(example):
    for facts in (example.facts, example.near_miss):
        [entry] = alone(facts).to_dict()["workers"]
        lost = [gpu for found in entry["findings"] if found["costs_gpu"] for gpu in found["gpus"]]
        assert len(lost) == len(set(lost)) == entry["physical"] - entry["usable"]


def test_every_rule_has_an_example():
    fired = set()
    for example in EXAMPLES:
        case = Case(example.facts)
        for rule in RULES:
            for found in rule(case):
                case.record(found)
                fired.add(rule.__name__)
    tested_below = {"pool_share", "second_obstacle", "idle_gpu", "exclusive_gpu", "cupy_missing"}
    assert {rule.__name__ for rule in RULES} - fired == tested_below


def test_the_manual_lists_every_cause():
    manual = (Path(__file__).parents[3] / "docs/doctor-causes.md").read_text()
    listed = set(re.findall(r"^\| `([a-z0-9-]+)` \|", manual, re.MULTILINE))
    only_in_pools = {"gpu-shared-while-idle", "array-library-missing"}
    assert listed == {example.cause for example in EXAMPLES} | only_in_pools


def test_several_causes_hold_at_once_each_for_its_own_gpu():
    facts = masked("0", 0, facts=blocked("EIO", "nvidia2", count=3))
    assert {found["cause"]: found["gpus"] for found in findings(alone(facts))} == {
        "gpu-init-failed": [PCI[2]],
        "cvd-subset": [PCI[1]],
    }


def test_a_pools_split_is_no_fault_but_a_gpu_that_it_leaves_over_is():
    workers = [as_worker(healthy(), rank, rank) for rank in range(2)]
    assert pooled(workers, gpus_per_worker=1).ok
    assert not pooled(workers[:1], gpus_per_worker=1).ok


def test_a_gpu_that_a_new_process_would_get_is_blamed_on_no_earlier_layer():
    facts = with_cuda(catalogue.instance(), catalogue.sliced(MIG[0]), own=cuda(1))
    assert only(alone(facts))["cause"] == "cvd-set-too-late"


def test_an_empty_mask_is_mentioned_behind_a_broken_library():
    facts = masked("", facts=catalogue.STUB, cuda=catalogue.STUB.cuda)
    assert [found["cause"] for found in findings(alone(facts))] == ["stub-library", "cvd-empty"]


def test_gpus_are_joined_by_identity_not_by_index():
    # The second GPU is number 0 to NVML and CUDA, and its device file is /dev/nvidia0.
    swapped = {"survey__kernel__entries__0__minor": 1, "survey__kernel__entries__1__minor": 0}
    facts = change(blocked("EPERM", "nvidia1"), **swapped, survey__nvml=nvml(1))
    found = only(alone(in_slurm(change(facts, survey__unmasked=cuda(1), cuda=cuda(1)), 0)))
    assert found["gpus"] == [PCI[0]]
    assert "/dev/nvidia1" in found["evidence"][0]


JOBS = [
    {"SLURM_JOB_ID": "1", "SLURM_GPUS_ON_NODE": "1", "SLURM_JOB_GPUS": "0"},
    {"PBS_JOBID": "1"},
    {"LSB_JOBID": "1"},
    {"_CONDOR_JOB_AD": "/ad"},
    {"JOB_ID": "1", "SGE_JOB_SPOOL_DIR": "/spool"},
]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: next(iter(job)))
@pytest.mark.parametrize(("mask", "visible"), [("0", [0]), ("0,x", [0]), ("0,7", [0]), ("", [])])
def test_no_fix_goes_around_a_grant(job, mask, visible):
    fixes = [found["fix"] for found in findings(alone(in_job(masked(mask, *visible), **job)))]
    assert any("submit the job again" in fix for fix in fixes)
    assert not any(word in fix for fix in fixes for word in ("unset", "del ", UUID[1]))


def test_a_mask_that_hides_a_granted_gpu_is_mended_with_that_gpu_alone():
    found = {f["cause"]: f for f in findings(alone(in_slurm(masked(""), 1)))}
    assert f"export CUDA_VISIBLE_DEVICES={UUID[1]}`" in found["cvd-empty"]["fix"]
    assert found["cvd-subset"]["gpus"] == [PCI[0]]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: next(iter(job)))
def test_a_misspelt_mask_does_not_go_around_a_grant(job):
    facts = masked("", process__misspelt=("CUDA_VISABLE_DEVICES",), process__meant_mask="1")
    text = str(alone(in_job(facts, **job)))
    assert "cvd-name-misspelt" in text
    assert not any(word in text for word in ("unset", "rename", "DEVICES=1", UUID[1]))


def test_no_uuid_is_carried_into_a_new_job():
    worker = change(in_slurm(masked(""), 1), rank=0)
    for sets_mask in (False, True):
        assert "GPU-" not in str(pooled([worker], scheduler="slurm", sets_mask=sets_mask))


def test_a_pool_on_a_cpu_node_is_told_how_to_ask_for_a_gpu():
    report = pooled([in_slurm(without_gpus(rank=0))], without_gpus(), scheduler="slurm")
    assert str(report).endswith("\n%pool close\n%pool open cluster 8 --gpus-per-node 1")


def test_more_workers_than_exclusive_gpus_are_warned_before_one_fails():
    workers = [as_worker(catalogue.in_mode("exclusive"), r, r % 2, 1 - r % 2) for r in range(4)]
    assert "--workers 2 --gpus-per-worker 1" in only(pooled(workers))["fix"]
    assert findings(pooled(workers[:3])) == []


def test_more_gpus_are_asked_for_only_if_they_work():
    facts = blocked("EPERM", "nvidia1", "nvidia2", count=3)
    facts = change(facts, survey__kernel__entries__2__excluded=True)
    assert "--gres=gpu:2`" in findings(alone(in_slurm(facts, 0)))[1]["fix"]


def test_a_pool_in_the_notebooks_own_job_is_not_told_to_reopen():
    facts = in_slurm(masked("0", 0, facts=blocked("EPERM", "nvidia1")), 0)
    fix = only(pooled([as_worker(facts, 0, 0)], facts, scheduler="slurm-step"))["fix"]
    assert "--gres=gpu:2" in fix
    assert "%pool open" not in fix


@pytest.mark.parametrize(
    ("asked", "summary", "fix"),
    [
        (None, "Slurm gave the pool 1 of the 2 GPUs", "--gres-flags=enforce-binding"),
        (2, "Slurm gave the pool 1 of the 2 GPUs", "--gres-flags=enforce-binding"),
        (1, "Slurm job 17 was granted 1 GPU", "--gpus-per-node 2"),
    ],
)
def test_a_step_with_fewer_gpus_than_its_job_names_who_chose_that(asked, summary, fix):
    step = in_slurm(masked("0", 0, facts=blocked("EPERM", "nvidia1")), 0)
    notebook = in_slurm(masked("0,1", 0, 1), 0, 1)
    report = pooled([as_worker(step, 0, 0)], notebook, scheduler="slurm-step", gpus_per_node=asked)
    assert only(report)["summary"].startswith(summary)
    assert fix in only(report)["fix"]
    assert ("not asked for" in str(report)) == (asked == 1)


def test_a_notebooks_mask_is_blamed_rather_than_the_pools():
    notebook = masked("1", 1)
    found = only(pooled([as_worker(notebook, 0, 1)], notebook))
    assert found["evidence"][0] == "CUDA_VISIBLE_DEVICES is '1', as in the notebook"
    assert "del os.environ['CUDA_VISIBLE_DEVICES']" in found["fix"]


CUDA_13 = ("nvidia-cuda-nvrtc", "nvidia-cuda-runtime")
CUDA_12 = tuple(f"{name}-cu12" for name in CUDA_13)


@pytest.mark.parametrize(
    ("facts", "removed", "wheel"),
    [
        (with_cupy(80, 80, error="no headers"), "", 13),
        (with_cupy(80, 80, error="no headers", wheel=12), "", 12),
        (with_cupy(80, 80, error="another CUDA", toolkit=CUDA_13), "cupy-cuda13x", 13),
        (with_cupy(70, 70, toolkit=CUDA_13), f"cupy-cuda13x {' '.join(CUDA_13)}", 12),
        (
            with_cupy(70, 70, wheel=12, nvrtc=13000, toolkit=CUDA_12 + CUDA_13),
            " ".join(CUDA_13),
            12,
        ),
        (
            with_cupy(80, 80, wheel=12, driver=12040, nvrtc=13000, toolkit=CUDA_12 + CUDA_13),
            " ".join(CUDA_13),
            12,
        ),
    ],
)
def test_the_advice_for_cupy_changes_what_is_wrong(facts, removed, wheel):
    _, *cell = only(pooled([as_cupy_worker(facts, 0)]))["fix"].splitlines()
    assert cell == [
        *[f"%pip uninstall -y {removed}"] * bool(removed),
        f'%pip install "cupy-cuda{wheel}x[ctk]>=14"',
        "%pool restart",
    ]


def as_cupy_worker(facts, rank, **changes):
    return change(as_worker(facts, rank, 0, 1), cuda=facts.cuda, **changes)


def test_a_pool_without_cupy_is_told_the_one_wheel_that_fits_all_its_workers():
    def worker(rank, capability):
        facts = change(with_cupy(capability, capability), survey__libraries={}, host=f"n{rank}")
        python = {"surroundings__python": "/envs/my gpu/python"}
        return as_cupy_worker(facts, rank, survey__lacks_cupy=True, **python)

    assert "cupy-cuda13x" in only(pooled([worker(0, 80)]))["fix"]
    report = pooled([worker(0, 80), worker(1, 70)])
    assert report.ok
    assert "\n!'/envs/my gpu/python' -m pip install \"cupy-cuda12x[ctk]" in only(report)["fix"]
    assert findings(alone(worker(0, 80))) == []


def test_a_compiler_that_did_not_answer_is_not_passed_over():
    facts = change(with_cupy(80, 80), survey__compiler=Compiler(trouble="hung for 6 s", hung=True))
    assert only(alone(facts))["summary"] == "CuPy's compiler hung for 6 s"


@each_example
def test_no_fix_for_a_pool_buries_a_magic_in_its_words(example):
    for found in findings(pooled([change(example.facts, rank=0)], example.facts)):
        words, *cell = found["fix"].splitlines()
        assert not re.search(r"%pool (close|open)|Fix\(", words)
        assert words.endswith("Paste into a cell:") == bool(cell)


def test_workers_that_share_a_gpu_while_another_idles_are_flagged():
    workers = [as_worker(healthy(), rank, 0, 1) for rank in range(2)]
    found = only(pooled(workers))
    assert found["cause"] == "gpu-shared-while-idle"
    assert found["summary"] == "workers 0-1 share GPU 0, and nothing runs on GPU 1"


@pytest.mark.parametrize(
    "workers",
    [
        [as_worker(healthy(), rank, rank % 2, 1 - rank % 2) for rank in range(4)],
        [as_worker(healthy(host=f"node{rank}"), rank, 0, 1) for rank in range(2)],
        [as_worker(catalogue.in_mode("default", 4242), rank, 0, 1) for rank in range(2)],
        [as_worker(in_slurm(masked("0", 0), 0), rank, 0) for rank in range(2)],
    ],
    ids=["all in use", "separate hosts", "busy with other work", "not granted"],
)
def test_sharing_is_not_flagged_without_an_idle_gpu(workers):
    assert "gpu-shared-while-idle" not in str(pooled(workers))


def test_workers_in_host_order_default_to_different_gpus():
    workers = [as_worker(catalogue.in_mode("exclusive"), rank, 0, 1) for rank in range(2)]
    assert findings(pooled(workers, host_order=True)) == []


def test_the_holder_of_an_exclusive_gpu_is_named():
    for pid, holder in [(100, "this notebook"), (201, "worker 1")]:
        facts = catalogue.in_mode("exclusive", pid)
        report = pooled([as_worker(facts, 0, 0, 1), as_worker(facts, 1, 1, 0)], facts)
        assert f"{holder} has it" in only(report)["summary"]


@pytest.mark.parametrize(
    ("release", "confidence"), [(WINDOWS_7, "confirmed"), (WINDOWS_11, "likely")]
)
def test_a_service_counts_the_tesla_and_a_desktop_also_the_quadro(release, confidence):
    service = in_job(on_windows(release, 0, 0), CCP_JOBID="7")
    report = pooled([as_worker(service, 0, 0)], on_windows(release, 1, 0, 1), scheduler="hpcpack")
    found = only(report)
    assert (found["cause"], found["confidence"]) == ("windows-session", confidence)
    assert found["gpus"] == [PCI[1]]
    assert "can use 1 of 2 GPUs. This notebook can use 2." in str(report)
    assert "HPC_CREATECONSOLE=True" in found["fix"]
    assert "would turn off this card's display" in found["fix"]
    assert "-dm" not in found["fix"]


def test_a_card_that_the_service_cannot_list_at_all_is_known_from_the_desktop():
    service = on_windows(WINDOWS_7, 0, 0, survey__nvml=nvml(0))
    found = only(pooled([as_worker(service, 0, 0)], on_windows(WINDOWS_7, 1, 0, 1)))
    assert (found["confidence"], found["gpus"]) == ("confirmed", [PCI[1]])


def test_windows_bus_numbers_that_differ_from_the_drivers_count_no_gpu_twice():
    bus = tuple(BusDevice(pci=f"0007:0{n}:00.0", driver="nvlddmkm") for n in range(2))
    assert alone(on_windows(WINDOWS_11, 1, 0, 1, survey__windows__bus=bus)).ok


@pytest.mark.parametrize(
    ("release", "card", "offered", "never"),
    [
        (WINDOWS_7, {}, "-dm 1", "MCDM"),
        (WINDOWS_11, {}, "-dm 2", "no way out"),
        (WINDOWS_11, {"name": "NVIDIA GeForce RTX 3060"}, "GeForce cards do not have it", "-dm"),
        (WINDOWS_7, {"pending_model": "TCC"}, "reboot the node", "-dm"),
    ],
)
def test_another_driver_model_is_offered_only_where_it_can_work(release, card, offered, never):
    changes = {f"survey__nvml__devices__1__{key}": card[key] for key in card}
    facts = on_windows(release, 0, 0, survey__nvml__devices__1__display=False, **changes)
    fix = only(alone(facts))["fix"]
    assert offered in fix
    assert never not in fix


def test_direct3d_under_hpc_pack_explains_the_session_variables():
    failing = {9: Direct3D(works=False, failure="CreateDevice gives 0x8876086A")}
    facts = on_windows(WINDOWS_11, 0, 0, 1, survey__direct3d=failing)
    report = alone(in_job(facts, CCP_JOBID="7", CCP_GPUIDS="0,1", HPC_ATTACHTOSESSION="Try"))
    found = only(report)
    assert "HPC_CREATECONSOLE=True" in found["fix"]
    assert "only while you are logged on" in found["fix"]
    assert "TCC mode does not help" in found["fix"]
    assert "runs it anyway" in found["evidence"][-1]
    assert report.ok
