"""Time everything that users call, each beside a baseline from the same run.

Prints a Markdown table. Run it from the repository's root, on a quiet machine.
"""

import argparse
import importlib
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import Measurement, Row

_FOLDER = Path(__file__).parent
_HEADER = "Call", "Input", "Time", "Peak", "Baseline", "Its time", "Its peak", "Speed-up", "Note"


def find_topics() -> dict[str, bool]:
    """Each topic, and whether it is slow. Read as text, so that one broken topic stops no other."""
    sources = {path.stem: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.py"))}
    return {
        name: bool(re.search(r"^SLOW = True", source, re.MULTILINE))
        for name, source in sources.items()
        if re.search(r"^def rows\(", source, re.MULTILINE)
    }


def format_row(row: Row) -> Iterator[str]:
    """A line of the table for each of the row's baselines."""
    ours, note = [row.name, row.size, *_cells(row.ours)], row.note
    if not row.baselines:
        yield _line(*ours, "", "", "", "", note)
    for label, other in row.baselines.items():
        yield _line(*ours, label, *_cells(other), f"{other.seconds / row.ours.seconds:.2f}x", note)
        ours, note = [""] * len(ours), ""


def _cells(result: Measurement) -> tuple[str, str]:
    seconds = result.seconds
    time = f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
    return time, f"{result.peak_bytes / 1e9:.2f} GB"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _machine() -> str:
    import torch
    from llvmlite.binding import get_host_cpu_name

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba"))
    processor = f"{platform.machine()} {get_host_cpu_name()}, {torch.get_num_threads()} threads"
    return f"{processor}; {platform.system()}, Python {platform.python_version()}, {versions}"


def main() -> int:
    topics = find_topics()
    slow = [name for name in topics if topics[name]]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of: {', '.join(topics)}")
    parser.add_argument("--all", action="store_true", help=f"also the slow: {', '.join(slow)}")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        for row in importlib.import_module(f"benchmarks.{options.worker}").rows():
            print(*format_row(row), sep="\n", flush=True)
        return 0
    if unknown := [name for name in options.topics if name not in topics]:
        parser.error(f"no topic {', '.join(unknown)}. Choose from: {', '.join(topics)}")

    print(_machine(), "", _line(*_HEADER), _line(*["---"] * len(_HEADER)), sep="\n", flush=True)
    failed = []
    for name in options.topics or [name for name in topics if options.all or name not in slow]:
        command = [sys.executable, "-m", "benchmarks", "--worker", name]
        if subprocess.run(command, cwd=_FOLDER.parent, check=False).returncode:
            failed.append(name)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
