"""The host's physical GPUs, and which of them a mask selects."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pool._doctor.gpu.facts import BusDevice, Cuda, DeviceFile, DriverEntry, Facts, NvmlDevice

NVIDIA_DRIVERS = ("nvidia", "nvlddmkm")


Flaw = Literal["empty", "invalid", "out-of-range", "duplicate", "trailing"]
# What people and schedulers write to hide every GPU on purpose.
_HIDE_ALL = ("", "-1", "NoDevFiles")


@dataclass(eq=False)
class Card:
    """One physical GPU, and what each layer told one process about it."""

    pci: str | None = None
    uuids: list[str] = field(default_factory=list)  # its own, and its MIG instances'
    name: str = ""
    capability: int = 0  # 75 is compute capability 7.5, and 0 is unknown
    number: int = -1  # its place on the bus, which is what nvidia-smi shows on the bare host
    bus: BusDevice | None = None
    entry: DriverEntry | None = None
    file: DeviceFile | None = None
    nvml: NvmlDevice | None = None
    reachable: bool = False  # NVML or CUDA has described it to this process

    @property
    def id(self) -> str:
        return self.pci or next(iter(self.uuids), f"GPU {self.number}")

    @property
    def label(self) -> str:
        return f"GPU {self.number} {self.name.removeprefix('NVIDIA ')}".strip()

    @property
    def uuid(self) -> str | None:
        """What to write in a mask to select it."""
        instances = [uuid for uuid in self.uuids if uuid.startswith("MIG-")]
        return next(iter(instances or self.uuids), None)

    @property
    def file_error(self) -> str | None:
        # Drivers create their device files on first use, so a probe may look too early.
        return self.file.error if self.file and not self.reachable else None


def find(cards: Iterable[Card], pci: str | None, uuid: str | None) -> Card | None:
    """Find the card with that PCI address or UUID."""
    return next((c for c in cards if (pci and c.pci == pci) or uuid in c.uuids), None)


def join(facts: Facts, witnesses: Sequence[Facts] = ()) -> list[Card]:
    """Match the layers' lists of GPUs by PCI address or UUID, never by index.

    `witnesses` are other processes on the same machine, which may see GPUs that this cannot.
    """
    cards: list[Card] = []

    def meet(pci: str | None, name: str | None, *uuids: str | None) -> Card:
        if not (card := find(cards, pci, uuids[0] if uuids else None)):
            cards.append(card := Card())
        card.pci, card.name = card.pci or pci or None, card.name or name or ""
        card.uuids += [uuid for uuid in uuids if uuid and uuid not in card.uuids]
        return card

    survey = facts.survey
    for gpu in survey.nvml.devices:
        if gpu.uuid:
            card = meet(gpu.pci, gpu.name, gpu.uuid, *gpu.instances)
            card.nvml, card.reachable = gpu, True
    for entry in survey.kernel.entries:
        meet(entry.pci, entry.name, entry.uuid).entry = entry
    for cuda in _listings(facts):
        for device in cuda.listed:
            card = meet(device.pci, device.name, device.uuid)
            card.reachable = True
            card.capability = card.capability or dict(cuda.capabilities).get(device.uuid, 0)
    for witness in witnesses:
        for other in join(witness):
            if other.uuids:
                meet(other.pci, other.name, *other.uuids)

    bus = survey.windows.bus if survey.windows else survey.kernel.bus
    # Windows may number a virtual machine's buses its own way, so there only a surplus counts.
    complete = survey.windows is not None and len(cards) >= len(bus)
    for slot in bus:
        if not complete or find(cards, slot.pci, None):
            meet(slot.pci, slot.name).bus = slot

    cards.sort(key=lambda card: card.pci or "~")
    files = {file.path: file for file in survey.kernel.files}
    for card in cards:
        source = card.entry or card.nvml
        card.file = files.get(f"/dev/nvidia{source.minor}") if source else None
    _place_failed_handles(cards, [gpu for gpu in survey.nvml.devices if not gpu.uuid])
    for number, card in enumerate(cards):
        card.number = number
    return cards


def _listings(facts: Facts) -> list[Cuda]:
    survey = facts.survey
    trials = [experiment.cuda for experiment in survey.experiments.values()]
    return [c for c in (survey.unmasked, survey.inherited, facts.cuda, facts.own, *trials) if c]


def _place_failed_handles(cards: list[Card], failed: list[NvmlDevice]) -> None:
    """Match each failed handle to a card.

    NVML names no GPU whose handle fails. It is one that NVML can reach and has not described.
    """

    def hidden_from_nvml(card: Card) -> bool:
        unbound = card.bus is not None and card.bus.driver not in NVIDIA_DRIVERS
        return unbound or card.file_error in ("EPERM", "ENOENT")

    candidates = sorted((card for card in cards if not card.nvml), key=hidden_from_nvml)
    for gpu in failed:
        if not candidates:
            cards.append(Card(nvml=gpu))
        else:
            candidates.pop(0).nvml = gpu


@dataclass(frozen=True)
class MaskReading:
    """The GPUs that a mask selects, and its flaw if it has one."""

    places: tuple[int, ...]  # of the GPUs that it selects
    flaw: Flaw | None = None
    entry: str = ""  # the one with the flaw


def names_uuids(mask: str) -> bool:
    return mask.startswith(("GPU-", "MIG-"))


def read_mask(mask: str, gpus: Sequence[Sequence[str]]) -> MaskReading:
    """Read CUDA_VISIBLE_DEVICES as CUDA does.

    The driver says what is visible; this says why. `gpus` holds, in CUDA's order, the UUIDs of each
    GPU and of its MIG instances.
    """
    if mask in _HIDE_ALL:
        return MaskReading((), "empty")
    chosen: dict[str, int] = {}
    trailing = None
    for entry in mask.split(","):
        places = tuple(dict.fromkeys(chosen.values()))
        if names_uuids(mask):
            prefix = entry.removeprefix("MIG-").partition("/")[0] if "/" in entry else entry
            found = [(u, p) for p, uuids in enumerate(gpus) for u in uuids if u.startswith(prefix)]
            if len(found) != 1 or len(prefix) <= len("GPU-"):
                return MaskReading(places, "invalid", entry)
            name, place = found[0][0] + entry.partition("/")[2], found[0][1]
        else:
            number = re.match(r"\s*([+-]?[0-9]{1,18})(.*)", entry, re.DOTALL)
            if not number or (place := int(number[1])) < 0:
                return MaskReading(places, "invalid", entry)
            if place >= len(gpus):
                return MaskReading(places, "out-of-range", entry)
            name, trailing = str(place), trailing or (entry if number[2].strip() else None)
        if name in chosen:
            return MaskReading((), "duplicate", entry)
        chosen[name] = place
    places = tuple(dict.fromkeys(chosen.values()))
    return MaskReading(places, "trailing", trailing) if trailing else MaskReading(places)
