"""A user at a real kernel, whose workers get killed, cells interrupted and link cut.

The seed fixes the steps, the victims, and each fault's moment as a fraction of the time that its
cell last took. The first pool lives for most of the cells, so that its processes can age.
"""

import contextlib
import random
import signal
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.soak import gauges
from tests.soak.steps import NOTICES, PRELUDE, STEPS, VARIABLES, WITH_DASK, resize
from tests.support import descendants, is_running, until

WORKERS = 4
# The first pool's workers below this rank are never killed.
SURVIVORS = 2
_FIRST_POOL_SHARE = 0.7
_MOST_READINGS = 12
# The rest of a cell's time goes to its reply.
_LATEST_STRIKE = 0.8
_LONGEST_CUT_SECONDS = 2
# Resizing is too slow to come often, so it is struck this many times as often.
_RESIZE_RISK = 4
# As a victim: any process of the job that a resize has added, at any stage of its start.
_NEWCOMER = -1
# What is garbage, or free in the allocator, is not held.
_TRIM = "__import__('gc').collect(), __import__('ctypes').CDLL(None).malloc_trim(0);"
# malloc_trim leaves the top of a thread's arena, where glibc keeps up to twice the largest value
# ever freed, unless M_TRIM_THRESHOLD is set. A far pool's large values pass through threads.
_FIX_TRIM_THRESHOLD = "__import__('ctypes').CDLL(None).mallopt(-1, 128 * 1024);"
# An interrupt in the kernel's own code can make it skip a cell, or an error, without a word.
_SPARE_THE_KERNEL = """
import faulthandler, os, signal, traceback

faulthandler.register(signal.SIGUSR1, open(f"stacks-{os.getpid()}", "w"))

def interrupt(number, frame):
    for caller, _ in traceback.walk_stack(frame):
        if caller.f_code.co_name == "showtraceback":
            return
        if caller.f_code.co_name == "run_code" or caller.f_globals.get("__package__") == "pool":
            raise KeyboardInterrupt

def before_each_cell(kernel=get_ipython().kernel):
    kernel.saved_sigint_handler = signal.signal(signal.SIGINT, interrupt)

get_ipython().kernel.pre_handler_hook = before_each_cell
"""
# Connections are made on demand, so a replaced worker has fewer for a while.
ALLOWED = gauges.Reading(memory=2, threads=0, descriptors=9, shared_memory=0, processes=0)
# IPython keeps each cell's source and history, with or without a pool.
KERNEL_MB_PER_CELL = 0.004
_BETWEEN_POOLS = "kernel, between pools"
# Just after a close, memory can read this much higher. Only several readings see past that.
_SWING_MB = 10


class SoakFailure(AssertionError):
    pass


class Fault(NamedTuple):
    kind: str  # "interrupts", "kills" or "cuts"
    moment: float
    extent: float  # chooses a cut's length, or among the newcomers
    victim: int | None = None

    def __str__(self):
        return f"{self.kind} at {self.moment:.2f}" + f", victim {self.victim}" * (
            self.kind == "kills"
        )

    @property
    def excuses(self):
        """The errors that it may end a step with."""
        if self.victim == _NEWCOMER:
            return ("WorkerLostError", "StartError")
        return {"interrupts": ("KeyboardInterrupt",), "kills": ("WorkerLostError",)}.get(
            self.kind, ()
        )


class Soak:
    """With a `login` node, its pools are there."""

    def __init__(self, kernel, seed, *, fault_rate=0.15, login=None, say=lambda text: None):
        self.kernel = kernel
        self.hang_seconds = 120
        self.steps = STEPS
        self.rest_seconds = 10
        self.counts = Counter()
        self.series = defaultdict(list)
        self._random = random.Random(seed)
        self._fault_rate = fault_rate
        self._login = login
        self._say = say
        self._cells_at = defaultdict(list)  # each reading
        self._durations = {}
        self._pids = []
        self._kept = []
        self._head = None
        self._veterans = set()
        self.must(_SPARE_THE_KERNEL)
        self.must(_FIX_TRIM_THRESHOLD)
        self.must(PRELUDE)

    def run(self, cells, cycles):
        self.open()
        for make in self.steps:  # whatever starts on first use is there before the first reading
            self.step(make)
        readings = min(_MOST_READINGS, 3 + cells // 100)
        for reading in range(1, readings + 1):
            self._work_until(cells * _FIRST_POOL_SHARE * reading / readings, self.steps, SURVIVORS)
            self.measure_open_pool()
        self.close()
        for left in range(cycles - 1, 0, -1):
            self.open(self._fault())
            steps = {m: w for m, w in self.steps.items() if m not in WITH_DASK or left % 10 == 0}
            done = self.counts["cells"]
            self._work_until(done + (cells - done) / left, steps or self.steps, 0)
            self.close(self._fault())
        self.check_growth()

    def _work_until(self, cells, steps, spared):
        while self.counts["cells"] < cells:
            (make,) = self._random.choices(list(steps), list(steps.values()))
            victims = [*range(spared, WORKERS)]
            if make is resize:
                self.step(make, self._fault(victims + [_NEWCOMER] * len(victims), _RESIZE_RISK))
            else:
                self.step(make, self._fault(victims))

    def _fault(self, victims=(), risk=1):
        if self._random.random() >= self._fault_rate * risk:
            return None
        odds = {"interrupts": 3, "kills": 2 * bool(victims), "cuts": 5 * bool(self._login)}
        (kind,) = self._random.choices(list(odds), list(odds.values()))
        moment, extent = self._random.random() * _LATEST_STRIKE, self._random.random()
        return Fault(
            kind, moment, extent, self._random.choice(victims) if kind == "kills" else None
        )

    # Cells

    def attempt(self, source, strike=None, key=None):
        kernel, began = self.kernel, time.monotonic()
        self.counts["cells, with the soak's own"] += 1
        kernel.start(source)
        try:
            if strike is not None:
                kernel.read(lambda reply: reply.messages, self.hang_seconds)  # it has begun
                time.sleep(strike.moment * self._durations.get(key, 0))
                self._strike(strike)
            deadline = time.monotonic() + self.hang_seconds
            reply = kernel.read(lambda _: time.monotonic() > deadline, self.hang_seconds)
            assert time.monotonic() <= deadline
        except AssertionError:
            text = f"A hang of {self.hang_seconds} s in:\n{source}\n{self._stacks()}"
            raise SoakFailure(text) from None
        while kernel.client.shell_channel.msg_ready():
            kernel.client.get_shell_msg()
        if strike is None:
            self._durations[key] = time.monotonic() - began
        return reply

    def _stacks(self):
        kernel = psutil.Process(self.kernel.pid)
        dump = Path(kernel.cwd(), f"stacks-{kernel.pid}")
        kernel.send_signal(signal.SIGUSR1)
        until(lambda: "_run_module_as_main" in dump.read_text(), "the kernel's stacks")
        return dump.read_text()

    def _strike(self, fault):
        if fault.kind == "interrupts":
            self.kernel.manager.interrupt_kernel()
        elif fault.kind == "cuts":
            self._login.cut(fault.extent**2 * _LONGEST_CUT_SECONDS)
        elif fault.victim != _NEWCOMER:
            psutil.Process(self._pids[fault.victim]).send_signal(signal.SIGKILL)
        elif new := sorted(q.pid for q in descendants(self._head) - self._veterans):
            with contextlib.suppress(psutil.NoSuchProcess):  # a shrink was ending it
                psutil.Process(new[int(fault.extent * len(new))]).send_signal(signal.SIGKILL)
        else:
            return
        self.counts[fault.kind] += 1

    def must(self, source, key=None):
        """A cell of the soak's own. Returns what it printed."""
        reply = self.attempt(source, key=key)
        if reply.error:
            raise SoakFailure(f"{source}\nraised:\n{reply.traceback}")
        return reply.stream("stdout")

    def _value(self, expression):
        return eval(self.must(f"print(repr(({expression})))"))

    def step(self, make, fault=None):
        """A fault may end a step with its own error. Any answer must be right, then and after."""
        step = make(self._random, WORKERS)
        if fault is not None:
            struck = self._random.randrange(len(step.cells))
            self._say(f"{make.__name__}, cell {struck}: {fault}")
            self._veterans = descendants(self._head)
            self._play(make, step, fault, struck)
            self._recover(fault, step.undo)
        self._play(make, step)
        if make is resize:
            self._check_kept()
            jobs = psutil.Process(self._head).children
            until(lambda: len(jobs()) == 1, "the added jobs to end", self.hang_seconds)
        self.counts[f"steps: {make.__name__}"] += 1

    def _play(self, make, step, fault=None, struck=None):
        printed, excuses = "", ()
        for index, source in enumerate(step.cells):
            if index == struck:
                excuses = fault.excuses
            reply = self.attempt(source, fault if index == struck else None, (make, index))
            self.counts["cells"] += 1
            if reply.error in excuses:
                self.counts[f"cells ended by {reply.error}"] += 1
                return
            if reply.error != (step.raises if index == 0 else None):
                raise SoakFailure(f"{source}\nraised {reply.error}:\n{reply.text}{reply.traceback}")
            if "Traceback" in reply.stream("stderr"):
                self.counts["cells with a traceback on stderr"] += 1
                self._say(reply.stream("stderr"))
            self.counts["resumed from a checkpoint"] += "Resumed" in reply.stream("stdout")
            printed += NOTICES.sub("", reply.stream("stdout"))
        if printed != step.printed:
            cells = "\n---\n".join(step.cells)
            raise SoakFailure(f"A wrong answer from:\n{cells}\ngot  {printed}want {step.printed}")
        self.counts["answers checked"] += 1

    def _recover(self, fault, undo):
        def await_state(state):
            until(lambda: self._value("p.state") == state, f"a pool {state}", self.hang_seconds)

        if fault.kind == "cuts":
            self._login.await_mending()
        if undo:
            self.must(undo)
        if (victim := fault.victim) not in (None, _NEWCOMER):
            until(lambda: self._value(f"not kept.exists({victim})"), "a loss", self.hang_seconds)
            self.must("%pool repair")
            self._kept[victim] = self._random.randrange(10**6)
            self.must(f"kept[{victim}] = [{self._kept[victim]}]")
        await_state("open")  # after an interrupt, with no repair
        self._check_kept()

    def _check_kept(self):
        """What a fault did not touch is still on the workers."""
        self.must("%%spmd\nkept[0] += 1\npid = os.getpid()")
        self._kept = [value + 1 for value in self._kept]
        kept, self._pids = self._value("[own[0] for own in kept], pid.gather()")
        if kept != self._kept:
            raise SoakFailure(f"A wrong answer: the workers kept {kept}, not {self._kept}")

    # Pools

    def _struck(self, source, fault, cut_excuses=()):
        if fault is not None:
            self._say(f"{source.splitlines()[0]}: {fault}")
            reply = self.attempt(source, fault, source)
            if reply.error not in (None, *(fault.excuses or cut_excuses)):
                raise SoakFailure(f"{source}\nraised {reply.error}:\n{reply.traceback}")
            if fault.kind == "cuts":
                self._login.await_mending()
        self.must(source, None if fault else source)

    def open(self, fault=None):
        via = f" --via login --python {self._login.python}" if self._login else ""
        # With no link there is no first login, and the error says to try again.
        self._struck(f"%pool open local {WORKERS}{via}\np = pool.current()", fault, ["StartError"])
        self.must("%%spmd\nkept = [spmd.rank]")
        self._kept = list(range(WORKERS))
        self._check_kept()
        self._head = psutil.Process(self._pids[0]).parent().parent().ppid()

    def close(self, fault=None):
        self._check_kept()
        started = descendants(self.kernel.pid)
        self._struck("%pool close", fault)
        until(lambda: not any(map(is_running, started)), "the pool to end", self.hang_seconds)
        if self._login:
            until(lambda: not self._login.strays(), "the far pool to end", self.hang_seconds)
        self._drop(f"{VARIABLES} kept pid turn done p")
        self.counts["cycles"] += 1
        self.must(_TRIM)
        self._measure({_BETWEEN_POOLS: self.kernel.pid})

    # Growth

    def _drop(self, names):
        self.must(f"for name in {names.split()}: globals().pop(name, None)")
        self.attempt("1 / 0")  # IPython holds the last error, and all that its frames held

    def measure_open_pool(self):
        self._drop(VARIABLES)
        # The workers' changed copies, which the pool keeps for the user.
        self.must("for name in [n for n in globals() if '_workers' in n]: del globals()[name]")
        self.must(_TRIM)
        self.must(f"%%spmd\n{_TRIM}")
        forker = psutil.Process(self._pids[0]).parent()
        supervisor = forker.parent()
        pids = {"kernel": self.kernel.pid, "head": self._head, "supervisor": supervisor.pid}
        survivors = {f"worker {rank}": self._pids[rank] for rank in range(SURVIVORS)}
        self._measure({**pids, "forker": forker.pid, **survivors})

    def _measure(self, pids):
        for name, pid in pids.items():
            self.series[name].append(gauges.read_at_rest(pid, self.series[name], self.rest_seconds))
            self._cells_at[name].append(self.counts["cells, with the soak's own"])
            self._say(f"{self.counts['cells']} cells, {name}: {self.series[name][-1]}")

    def check_growth(self):
        found = []
        for name, series in self.series.items():
            before, after = gauges.thirds(self._cells_at[name])
            history = KERNEL_MB_PER_CELL * (after[0] - before[-1]) * name.startswith("kernel")
            is_brief = name == _BETWEEN_POOLS and len(series) < 9
            memory = ALLOWED.memory + history + _SWING_MB * is_brief
            grown = gauges.growth(series, ALLOWED._replace(memory=memory))
            found += [f"{name}: {gauge} grew from {a} to {b}" for gauge, (a, b) in grown.items()]
        if found:
            raise SoakFailure("\n".join(found))
