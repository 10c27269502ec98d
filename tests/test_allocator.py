import os
import platform
import subprocess
import sys

import pytest

PAGE_FAULTS = """
import resource
from posteriori import allocator

def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        b"x" * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

allocator._IDLE_SECONDS = 0
with allocator.reusing_freed_memory():
    within = page_faults()
allocator._restoring.join()
print(within, page_faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="no other library reads the setting")
def test_memory_is_reused_within_the_block_and_handed_back_after_it():
    as_dask_sets_it = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", PAGE_FAULTS], env=as_dask_sets_it)
    within, after = map(int, printed.split())
    assert after > 10 * within
