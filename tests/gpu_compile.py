"""Compile for a GPU, with none present, exactly the kernels that some calls would launch.

    def launch_everything():                      # a module-level function of a test file
        phase_pool(torch.empty(256, 64, 96, 96), 2)

    def test_compiles():
        check_compiles(launch_everything)

The function runs in a process of its own, without the interpreter. There the ops take CPU tensors
to their Triton path, and each launch compiles for sm_80 and sm_90 and runs nothing, so outputs
hold garbage. `torch.empty` costs nothing at any size until it is touched.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

ARCHITECTURES = (80, 90)
SHARED_MEMORY = 99 * 1024  # of consumer cards


def check_compiles(launches, *arguments):
    """Fail on a compiler error, a spill or too much shared memory. Returns a row for each kernel compiled."""
    spill = 64 if pytest.importorskip("triton").__version__.startswith("3.6.") else 0  # bytes; it needs more registers
    command = [sys.executable, __file__, launches.__code__.co_filename, launches.__name__, json.dumps(arguments)]
    env = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    rows = json.loads(done.stdout.splitlines()[-1])
    assert {row["architecture"] for row in rows} == set(ARCHITECTURES)
    assert [row for row in rows if row["stack"] > spill or row["local"] or row["shared"] > SHARED_MEMORY] == []
    return rows


def resources(kernel):
    from triton import knobs

    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        cubin.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    registers, stack, local = (int(re.search(rf"{key}:(\d+)", usage)[1]) for key in ("REG", "STACK", "LOCAL"))
    return {"registers": registers, "stack": stack, "local": local, "shared": kernel.metadata.shared}


def main(path, name, arguments):
    import triton
    from triton.backends.compiler import GPUTarget

    from zoo_kernels import _dispatch

    rows, run = {}, triton.JITFunction.run

    def compile_only(function, *args, grid, warmup, **kwargs):
        for architecture in ARCHITECTURES:
            triton.runtime.driver.set_active(
                SimpleNamespace(
                    get_current_device=lambda a=architecture: a,
                    get_current_stream=lambda device: 0,
                    get_current_target=lambda a=architecture: GPUTarget("cuda", a, 32),
                )
            )
            kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
            if kernel.hash not in rows:
                options = {key: str(value) for key, value in kwargs.items() if key.isupper()}
                rows[kernel.hash] = {"kernel": kernel.name, "architecture": architecture, "options": options}
                rows[kernel.hash] |= resources(kernel)

    triton.JITFunction.run = compile_only
    _dispatch.TRITON_DEVICES = {"cpu"}
    runpy.run_path(path)[name](*json.loads(arguments))
    print(json.dumps(list(rows.values())))


if __name__ == "__main__":
    main(*sys.argv[1:])
