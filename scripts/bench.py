"""Run the benchmark, record it in docs/benchmark.csv, and render the docs' tables from that.

Each module of `benchmarks/` with a `cases(device)` function, which yields `harness.Case`s, takes part.
"""

import argparse
import importlib
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

import benchmarks
import tables
from benchmarks.harness import Case, Work, measure, prepared
from zoo.core.allocator import reusing_memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="*", help="such as phase_pool; by default all")
    parser.add_argument("--match", default="", help="only the cases whose name contains this")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", type=torch.device)
    parser.add_argument("--seconds", type=float, default=1.0, help="of timed calls for each runner")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile side by side, then time in turn")
    parser.add_argument("--dry-run", action="store_true", help="print the times and record nothing")
    options = parser.parse_args()

    processes = torch.multiprocessing.get_context("spawn")
    shared = (options, processes.Barrier(options.jobs).wait, processes.Lock())
    jobs = [processes.Process(target=run, args=(number, *shared)) for number in range(options.jobs)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    if not options.dry_run:
        tables.main()
    sys.exit(any(job.exitcode for job in jobs))


def chosen(options: argparse.Namespace) -> Iterator[Case]:
    for name in options.modules or [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]:
        cases = getattr(importlib.import_module(f"benchmarks.{name}"), "cases", lambda device: [])
        yield from (case for case in cases(options.device) if options.match in case.name)


def run(number: int, options: argparse.Namespace, wait_for_all: Callable[[], Any], turn: Any) -> None:
    """One job's share of the cases. A case that fails is reported, and the others go on."""
    cases, failed = list(chosen(options))[number :: options.jobs], []
    ready: dict[int, Work] = {}
    torch._dynamo.config.recompile_limit = 256  # each shape is another compilation

    @contextmanager
    def attempt(case: Case) -> Iterator[None]:
        try:  # For every runner alike: page faults would otherwise be most of a large op's time.
            with reusing_memory(options.device):
                yield
        except Exception:
            failed.append(case)
            print(f"{case.name} failed:", traceback.format_exc(), file=sys.stderr, flush=True)
        torch.cuda.empty_cache()

    for place, case in enumerate(cases if options.jobs > 1 else ()):
        with attempt(case):
            ready[place] = prepared(case)
    wait_for_all()
    with turn:
        for place, case in enumerate(cases):
            if case not in failed:
                with attempt(case):
                    rows = list(
                        measure(case, ready.pop(place, None) or prepared(case), options.device, options.seconds)
                    )
                    print(f"{case.name}:", ", ".join(f"{r['runner']} {r['median_ms']} ms" for r in rows), flush=True)
                    if not options.dry_run:
                        record(rows, [other.name for other in chosen(options)])
    wait_for_all()  # a process that is shutting down would disturb the next one's timing
    sys.exit(bool(failed))


def record(rows: list[dict[str, str]], order: list[str]) -> None:
    """Put a case's rows in the place of its earlier ones on the same hardware. The run's own cases keep `order`."""
    cases = tables.benchmark_cases() | tables.by_case(rows)
    own = [key for key in cases if key[1] == rows[0]["hardware"] and key[2] in order]
    moves = dict(zip(own, sorted(own, key=lambda key: order.index(key[2])), strict=True))
    tables.write_rows(tables.BENCHMARK, [row for key in cases for row in cases[moves.get(key, key)]])


if __name__ == "__main__":
    main()
