"""Run the benchmark, record it in docs/benchmark.csv, and render the docs' tables from that.

Each module of `benchmarks/` with a `cases(device)` function, which yields `harness.Case`s, takes part.
"""

import argparse
import importlib
import pkgutil

import torch

import benchmarks
import tables
from benchmarks.harness import measure
from zoo.core.allocator import reusing_memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="*", help="such as phase_pool; by default all")
    parser.add_argument("--match", default="", help="only the cases whose name contains this")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", type=torch.device)
    parser.add_argument("--dry-run", action="store_true", help="print the times and record nothing")
    options = parser.parse_args()

    for name in options.modules or [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]:
        module = importlib.import_module(f"benchmarks.{name}")
        for case in getattr(module, "cases", lambda device: [])(options.device):
            if options.match in case.name:
                # For every runner alike: page faults would otherwise be most of a large op's time.
                with reusing_memory(options.device):
                    rows = list(measure(case, options.device))
                print(f"{case.name}:", ", ".join(f"{row['runner']} {row['median_ms']} ms" for row in rows), flush=True)
                if not options.dry_run:
                    record(rows)
    if not options.dry_run:
        tables.main()


def record(rows: list[dict[str, str]]) -> None:
    """Put a case's rows in the place of its earlier ones on the same hardware."""
    cases = tables.benchmark_cases() | tables.by_case(rows)
    tables.write_rows(tables.BENCHMARK, [row for case in cases.values() for row in case])


if __name__ == "__main__":
    main()
