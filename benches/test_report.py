import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from harness import Row
from report import Results


def run(folder, now_ms, *arguments):
    for name, ms in (("baseline", 10), ("now", now_ms)):
        rows = [Row("a < b", ms, "Peer", 50, 4).headed("a < b"), Row("absent", None, "Peer", 1)]
        Results("GPU: none", rows).save(folder / name)
    command = [sys.executable, Path(__file__).with_name("run.py"), "--results", "now", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_only_a_slowdown_past_the_tolerance_fails(tmp_path):
    assert run(tmp_path, 12, "--baseline", "baseline").returncode == 0
    slower = run(tmp_path, 13, "--baseline", "baseline")
    assert slower.returncode == 1
    assert "+30%, a regression" in slower.stdout and "4, missed" in slower.stdout


def test_the_chart_has_a_bar_for_each_headline(tmp_path):
    run(tmp_path, 10, "--chart", "chart.svg")
    texts = list(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert "a < b (Peer)" in texts and "5.00×" in texts and "absent" not in "".join(texts)
