import subprocess
import sys

ENTRY = """
from posteriori.methods.compiled import entry_point
from callee import answer

@entry_point
def run():
    return answer()

print(run(), sum(run.stats.cache_hits.values()))
"""
CALLEE = """
from posteriori.methods.compiled import inner_helper

@inner_helper
def answer():
    return {}
"""


def test_the_cache_notices_a_change_in_a_callee_in_another_file(tmp_path):
    (tmp_path / "entry.py").write_text(ENTRY)

    def result_and_cache_hits(answer):
        (tmp_path / "callee.py").write_text(CALLEE.format(answer))
        command = [sys.executable, "-B", str(tmp_path / "entry.py")]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    assert result_and_cache_hits(1) == ["1", "0"]
    assert result_and_cache_hits(1) == ["1", "1"]
    assert result_and_cache_hits(2) == ["2", "0"]
