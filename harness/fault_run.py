"""Injects faults into a running pipeline, and collects what is needed to check exactly-once output.

`harness.job_streams` defines the input. `harness.fault_injection` is the entry point of the workers
and the producer, and implements the faults that occur at a specific point in their code.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from harness.job_streams import JOBS, ROW_FIELDS_BY_JOB, compute_expected_events, write_column_limit
from harness.processes import TIMEOUT_SECONDS, read_final_json_ranking, read_json_events
from streamsel.local.broker import Broker, find_free_port

FAULTS = [
    "kill",
    "kill before commit",
    "kill after commit",
    "pause",
    "pause before commit",
    "join or leave",
    "restart broker",
    "kill mid-column",
    "kill ranker",
]
_SESSION_TIMEOUT_SECONDS = 6
_PAUSE_SECONDS = _SESSION_TIMEOUT_SECONDS + 3  # Long enough for the group to evict the worker.
_POLL_SECONDS = 0.2
_OPTIONAL_WORKER = "worker-2"
_REPOSITORY_ROOT = Path(__file__).parents[1]

# harness.fault_injection reads these files from its working directory.
_COLUMN_LIMIT_FILE = "column_limit"
_CONTROL_FILE = "fault-{pid}"


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """The committed output of one job, as JSON values, and the output expected without faults."""

    job: str
    events: list[dict]
    """The events before `job_finished`, with `job` blank as in `expected_events`."""
    finished_event: dict
    final_ranking: dict
    expected_events: list[dict]
    expected_finished_event: dict

    @property
    def event_count(self) -> int:
        """The number of committed events, including `job_finished`."""
        return len(self.events) + 1

    def find_mismatches(self) -> list[str]:
        """Return the names of the outputs that differ from a run without faults."""
        has_test_rows = "test_rows" in ROW_FIELDS_BY_JOB[self.job]
        matches = {
            "events": self.events == self.expected_events,
            "job_finished": self.finished_event == self.expected_finished_event,
            "ranking.seq": self.final_ranking["seq"] == self.expected_finished_event["seq"],
            "ranking.test_score": all(
                (combination["test_score"] is not None) == has_test_rows
                for combination in self.final_ranking["combinations"]
            ),
        }
        return [name for name, is_match in matches.items() if not is_match]


class FaultRun:
    """A broker, two or three workers, a ranker and a producer, which are restarted if they fail.

    With `break_commit_order`, the workers commit events in a separate transaction before their
    checkpoint. This is the negative control: it shows that the run detects a violation.
    """

    def __init__(self, directory: Path, seed: int, *, break_commit_order: bool = False) -> None:
        self._directory = directory
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._broker = Broker(directory / "kafka", find_free_port())
        self._worker_command = "broken-worker" if break_commit_order else "worker"
        self._processes: dict[str, subprocess.Popen] = {}
        self._column_limit = 0
        self.unexpected_exits: list[str] = []
        """The name and last log line of each process that failed without being killed."""

    def run_faults(self, faults: Sequence[str]) -> list[JobResult]:
        """Inject `faults` in order while columns are published, then finish and read every job."""
        with self._broker, ExitStack() as stack:
            stack.callback(self._kill_processes)
            self._set_column_limit(1)
            for name in ("worker-0", "worker-1", "ranker", "producer"):
                self._start_process(name)
            self._wait_until(lambda: "is ready" in self._read_log("worker-1"))
            for fault in faults:
                self._publish_for_duration(self._rng.uniform(0, 2))
                self._inject_fault(fault)
            self._set_column_limit(self._column_limit, is_final=True)
            self._wait_until(lambda: self._processes["producer"].poll() == 0, publish=False)
            # Read in a thread and keep supervising: the last faults can still make an agent exit.
            executor = stack.enter_context(ThreadPoolExecutor(1))
            results = executor.submit(lambda: [self._read_job_result(job) for job in JOBS])
            self._wait_until(results.done, publish=False)
            return results.result()

    def _inject_fault(self, fault: str) -> None:
        workers = [name for name in self._processes if name.startswith("worker")]
        random_worker = str(self._rng.choice(workers))
        match fault:
            case "kill":
                self._restart_process(random_worker)
            case "kill ranker":
                self._restart_process("ranker")
            case "pause":
                self._pause_process(random_worker)
            case "join or leave":
                self._toggle_optional_worker()
            case "restart broker":
                self._restart_broker(kill=self._rng.random() < 0.5)
            case "kill before commit" | "kill after commit":
                self._restart_process(self._trigger_fault(fault, workers))
            case "pause before commit":
                self._pause_process(self._trigger_fault(fault, workers))
            case "kill mid-column":
                self._restart_process(self._trigger_fault(fault, ["producer"]))
            case _:
                raise ValueError(f"Unknown fault {fault!r}. Pass one of {FAULTS}.")

    def _toggle_optional_worker(self) -> None:
        if worker := self._processes.pop(_OPTIONAL_WORKER, None):
            worker.terminate()
            worker.wait(TIMEOUT_SECONDS)
        else:
            self._start_process(_OPTIONAL_WORKER)

    def _restart_broker(self, *, kill: bool) -> None:
        if kill:
            self._broker.kill_process()
        self._broker.__exit__()
        self._broker.__enter__()

    def _trigger_fault(self, fault: str, process_names: list[str]) -> str:
        """Enable `fault` in each named process, and return the name of one in which it has fired.

        A process that reaches the fault point deletes its control file and signals itself.
        """
        names_by_file: dict[Path, str] = {}

        def poll_control_files() -> bool:
            if any(not path.exists() for path in names_by_file):
                return True
            self._restart_failed_processes()
            for name in process_names:  # A restarted process has a new pid, and needs a new file.
                path = self._directory / _CONTROL_FILE.format(pid=self._processes[name].pid)
                if path not in names_by_file:
                    path.write_text(fault)
                    names_by_file[path] = name
            return False

        self._wait_until(poll_control_files, supervise=False)
        fired_names = []
        for path, name in names_by_file.items():
            try:
                path.unlink()
            except FileNotFoundError:
                fired_names.append(name)
        time.sleep(0.1)  # The signal follows the deletion of the file.
        first_name, *other_names = fired_names
        for name in other_names:
            self._restart_process(name)
        return first_name

    def _start_process(self, name: str) -> None:
        match name:
            case "producer":
                module_arguments = ["harness.fault_injection", "producer", str(self._seed)]
            case "ranker":
                module_arguments = ["streamsel", "ranker"]
            case _:
                module_arguments = ["harness.fault_injection", self._worker_command]
        environment = os.environ | {
            "PYTHONPATH": str(_REPOSITORY_ROOT),
            "STREAMSEL_BOOTSTRAP": self._broker.address,
            "STREAMSEL_METRICS_PORT": "0",
            "STREAMSEL_SESSION_TIMEOUT": str(_SESSION_TIMEOUT_SECONDS),
        }
        with (self._directory / f"{name}.log").open("ab") as log_file:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-m", *module_arguments],
                stdout=log_file,
                stderr=log_file,
                cwd=self._directory,
                env=environment,
            )

    def _pause_process(self, name: str) -> None:
        self._processes[name].send_signal(signal.SIGSTOP)
        self._publish_for_duration(_PAUSE_SECONDS)
        self._processes[name].send_signal(signal.SIGCONT)

    def _restart_process(self, name: str) -> None:
        self._processes[name].kill()
        self._processes[name].wait()
        self._start_process(name)

    def _restart_failed_processes(self) -> None:
        for name, process in self._processes.items():
            if process.poll() not in (None, 0, -signal.SIGKILL):
                self.unexpected_exits.append(f"{name}: {self._read_log(name).splitlines()[-1]}")
                self._start_process(name)

    def _kill_processes(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()

    def _read_log(self, name: str) -> str:
        return (self._directory / f"{name}.log").read_text()

    def _set_column_limit(self, column_count: int, *, is_final: bool = False) -> None:
        self._column_limit = column_count
        write_column_limit(self._directory / _COLUMN_LIMIT_FILE, column_count, is_final=is_final)

    def _publish_for_duration(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._wait_until(lambda: time.monotonic() > deadline)

    def _wait_until(
        self, condition: Callable[[], bool], *, publish: bool = True, supervise: bool = True
    ) -> None:
        """Poll `condition`. Each poll can allow one more column and restart failed processes."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                log_tails = "\n".join(
                    f"{name}:\n{self._read_log(name)[-3000:]}" for name in self._processes
                )
                raise TimeoutError(
                    f"The fault run timed out after {TIMEOUT_SECONDS} s. Logs:\n{log_tails}"
                )
            if supervise:
                self._restart_failed_processes()
            if publish:
                self._set_column_limit(self._column_limit + 1)
            time.sleep(_POLL_SECONDS)

    def _read_job_result(self, job: str) -> JobResult:
        *events, finished_event = read_json_events(self._broker.address, job)
        final_ranking = read_final_json_ranking(self._broker.address, job)
        *expected_events, expected_finished_event = msgspec.json.decode(
            msgspec.json.encode(compute_expected_events(job, self._seed, self._column_limit))
        )
        return JobResult(
            job=job,
            events=[event | {"job": ""} for event in events],
            finished_event=finished_event | {"job": ""},
            final_ranking=final_ranking,
            expected_events=expected_events,
            expected_finished_event=expected_finished_event,
        )
