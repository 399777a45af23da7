"""What a rule takes and gives: one process's facts, arranged for questions, and its findings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from pool._common.ranks import name_ranks, sentence
from pool._doctor.finding import Finding, Fix, Severity
from pool._doctor.gpu.cards import Card, MaskReading, find, join, names_uuids, read_mask
from pool._doctor.gpu.facts import Cuda, DeviceFile, ExperimentName, Facts, PoolFacts
from pool._doctor.gpu.jobs import find_job

_MEANS_NO_GPU_TO_CUDA = (None, 34, 100)
_MEANS_NO_GPU_TO_NVML = (None, 9, 12, 28)


class Layer(Enum):
    """What a GPU must pass, in turn. The values head the report's columns."""

    BUS = "bus"
    DRIVER = "driver"
    FILE = "device file"
    NVML = "NVML"
    CUDA = "CUDA"
    MASK = "mask"
    PROCESS = "process"
    CONTEXT = "context"
    ARRAYS = "CuPy"


@dataclass(frozen=True)
class GpuFinding(Finding):
    """A finding that may account for some GPUs. Equality goes only by what a reader sees."""

    cards: tuple[Card, ...] = field(default=(), compare=False)
    lost_at: Layer | None = field(default=None, compare=False)  # None if it costs no GPU
    by_design: bool = field(default=False, compare=False)  # the pool gave them to other workers

    @property
    def unasked(self) -> bool:
        """Whether nothing is broken, since nobody asked for these GPUs."""
        return self.severity is Severity.NEUTRAL


def finding(
    cause: str,
    summary: str,
    *evidence: str | None,
    fix: Fix | str,
    confirmed: object = False,
    cards: Iterable[Card] = (),
    lost_at: Layer | None = None,
    by_design: bool = False,
    unasked: bool = False,
) -> GpuFinding:
    """Make a finding, which is a note without `lost_at`. Empty evidence is left out."""
    cards = tuple(cards)
    subject = cards[0].label if len(cards) == 1 and cards[0].number >= 0 else name_cards(cards)
    return GpuFinding(
        cause,
        summary,
        tuple(dict.fromkeys(filter(None, evidence))),
        Fix(fix) if isinstance(fix, str) else fix,
        confirmed=bool(confirmed),
        severity=Severity.NEUTRAL if unasked else Severity.PROBLEM if lost_at else Severity.NOTE,
        subject=sentence(subject) if lost_at else "Note",
        cards=cards,
        lost_at=lost_at,
        by_design=by_design,
    )


class Case:
    """One process's facts, and the findings that the rules have made about it so far."""

    def __init__(
        self,
        facts: Facts,
        witnesses: Sequence[Facts] = (),
        pool: PoolFacts | None = None,
        open_line: Callable[..., str] | None = None,
    ) -> None:
        self.facts, self.survey, self.process = facts, facts.survey, facts.process
        self.place, self.env = facts.surroundings, facts.surroundings.env
        self.pool, self.open_line = pool, open_line
        self.job = find_job(self.place)
        self.cards = join(facts, witnesses)
        self.start_mask = _mask_at_start(facts, witnesses)
        self.notebook: Case | None = None
        self.neighbours: list[Case] = []  # the pool's workers on this host, this one included
        self.oldest_cuda = facts.cuda.version or 0  # these two are the least of any worker's
        self.oldest_capability = 0
        self.findings: list[GpuFinding] = []
        self.visible = self.cards_in(facts.cuda)
        self.unmasked = self.cards_in(self.survey.unmasked)
        # What went missing and has no cause yet. Each rule sees what the earlier ones left.
        self.missing = [card for card in self.cards if card not in (self.held or self.visible)]
        if not self.cards and self._has_unlisted_gpus():
            self.missing = [Card()]

    def record(self, finding: GpuFinding) -> None:
        self.findings.append(finding)
        if finding.lost_at:
            self.missing = [card for card in self.missing if card not in finding.cards]

    def loss(self, card: Card) -> GpuFinding | None:
        return next((f for f in self.findings if f.lost_at and card in f.cards), None)

    @property
    def losses(self) -> list[GpuFinding]:
        """The findings that cost a GPU, other than one that the pool gave to another worker."""
        return [found for found in self.findings if found.lost_at and not found.by_design]

    @property
    def usable(self) -> list[Card]:
        """The GPUs that this process can use, its default one first."""
        return [card for card in self.held or self.visible if not self.loss(card)]

    @cached_property
    def held(self) -> list[Card]:
        """What CUDA has already given the process itself, whatever its mask says now."""
        return self.cards_in(self.facts.own)

    def cards_in(self, cuda: Cuda | None) -> list[Card]:
        found = (find(self.cards, d.pci, d.uuid) for d in (cuda.listed if cuda else ()))
        return list(dict.fromkeys(card for card in found if card))

    def missing_where(self, test: Callable[[Card], object]) -> list[Card]:
        return [card for card in self.missing if test(card)]

    def missing_from_cuda(self) -> list[Card]:
        """The missing GPUs that removing the mask does not bring back."""
        return self.missing_where(lambda card: card not in self.unmasked)

    def missing_from_pool_mask(self) -> list[Card]:
        """The missing GPUs that the pool had to give, and did not give to this worker."""
        mask = self.process.mask or ""
        given = [card for card in self.cards if any(uuid in mask for uuid in card.uuids)]
        if not names_uuids(mask):
            given = self.selected_by(mask)
        return self.missing_where(lambda card: card in self.under_outer_mask and card not in given)

    def restored_by(self, name: ExperimentName) -> list[Card]:
        experiment = self.survey.experiments.get(name)
        return self.cards_in(experiment.cuda if experiment else None)

    def device_file(self, name: str) -> DeviceFile | None:
        return next((f for f in self.survey.kernel.files if f.path == f"/dev/{name}"), None)

    @property
    def nearby_notebook(self) -> "Case | None":
        """The notebook's case, if it runs on this machine."""
        notebook = self.notebook
        return notebook if notebook and notebook.place.machine == self.place.machine else None

    @property
    def service(self) -> str | None:
        unit = self.place.cgroup.rpartition("/")[2]
        hosts_containers = unit.startswith(("docker", "containerd", "podman", "crio"))
        return unit if unit.endswith(".service") and not hosts_containers else None

    @property
    def pool_has_own_job(self) -> bool:
        """Whether the pool is a job of its own.

        If so, opening the pool again may land on other hosts and other GPUs.
        """
        return bool(self.pool and self.pool.scheduler not in ("local", "slurm-step") and self.job)

    @property
    def gpus_asked(self) -> int | None:
        """How many of this host's GPUs the pool's options ask for, if they say."""
        pool = self.pool
        if pool and pool.gpus_per_node is not None and pool.scheduler != "local":
            return pool.gpus_per_node
        if pool and pool.gpus_per_worker is not None:
            return pool.gpus_per_worker * len(self.neighbours)
        return None

    @property
    def pool_chose_mask(self) -> bool:
        return self.process.mask is not None and self.process.mask == self.process.assigned_mask

    @property
    def outer_mask(self) -> str | None:
        """The mask that someone other than the pool chose."""
        return self.process.earlier_mask if self.pool_chose_mask else self.process.mask

    @cached_property
    def under_outer_mask(self) -> list[Card]:
        if not self.pool_chose_mask:
            return self.visible
        return self.cards_in(self.survey.inherited or self.survey.unmasked)

    @cached_property
    def in_nvml_order(self) -> list[Card]:
        return [card for card in self.cards if card.nvml]

    @cached_property
    def numbered(self) -> list[Card]:
        """The GPUs that a mask's indices count through."""
        sliced = any(card.nvml and card.nvml.mig for card in self.cards)
        return self.unmasked if self.unmasked and not sliced else self.in_nvml_order

    def read(self, mask: str) -> MaskReading:
        return read_mask(mask, [card.uuids for card in self.numbered])

    def selected_by(self, mask: str) -> list[Card]:
        return [self.numbered[place] for place in self.read(mask).places]

    @cached_property
    def granted(self) -> list[Card]:
        """The GPUs that this process has a right to. In a job, those that it was clearly given."""
        if not self.job:
            return self.cards
        fenced_off = [card for card in self.cards if is_fenced_off(card)]
        reachable = [card for card in self.cards if card.reachable]
        within = reachable or [card for card in self.cards if card not in fenced_off]
        count, indices = self.job.gpu_count, self.job.gpu_indices
        first = self.start_mask
        chosen = self.selected_by(first) if first is not None else []
        if self.job.binds_tasks and 0 < len(chosen) < (count or 0):
            return chosen
        if count is not None and count >= len(within):
            return within
        sliced = bool(first and first.startswith("MIG-"))
        known = [card for card in self.cards if card.reachable or card.entry]
        if indices and len(indices) == count and max(indices) < len(known) and not sliced:
            return [known[index] for index in indices if known[index] in within]
        if count is not None and len(chosen) > count:
            return []  # a job script widened the mask, and nothing says which GPUs are the job's
        return chosen or (within if fenced_off else [])

    @cached_property
    def withheld(self) -> list[Card]:
        """The GPUs that a scheduler keeps from this process. No fix may go around that."""
        if not self.job:
            return []
        unmanaged = not self.granted and self.job.gpu_count is None and self.start_mask is None
        if unmanaged and not any(map(is_fenced_off, self.cards)):
            return []
        return [card for card in self.cards if card not in self.granted]

    def granted_devices(self) -> list[str]:
        """The UUIDs on which a deep check may make a context."""
        devices = self.facts.cuda.listed
        return [d.uuid for d in devices if find(self.granted, d.pci, d.uuid)]

    def _has_unlisted_gpus(self) -> bool:
        survey = self.survey
        return bool(
            survey.unmasked.code not in _MEANS_NO_GPU_TO_CUDA
            or survey.nvml.code not in _MEANS_NO_GPU_TO_NVML
            or survey.unmasked.trouble
            or survey.wsl_driver
        )


def _mask_at_start(facts: Facts, witnesses: Sequence[Facts]) -> str | None:
    """The earliest mask on record, which in a job is the closest to the scheduler's own."""
    job = find_job(facts.surroundings)
    for witness in witnesses:
        if job and witness.rank is None and find_job(witness.surroundings) == job:
            return witness.process.start_mask
    process = facts.process
    spawned_by_pool = process.start_mask is not None and process.start_mask == process.assigned_mask
    return process.earlier_mask if spawned_by_pool else process.start_mask


def is_fenced_off(card: Card) -> bool:
    """Whether a cgroup refuses it.

    The driver gives the same error for a GPU it was told to exclude.
    """
    return card.file_error == "EPERM" and not (card.entry and card.entry.excluded)


def name_cards(cards: Iterable[Card]) -> str:
    """Name them as `GPU 1` or `GPUs 0,2-3`."""
    numbers = [card.number for card in cards if card.number >= 0]
    return name_ranks(numbers, "GPU") if numbers else "the GPUs"
