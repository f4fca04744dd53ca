"""Counts compare's false alarms and detections on this GPU: python -m scripts.verdict_trial DIR"""

import itertools
import os
import statistics
import sys
from pathlib import Path

import crossgemm
from crossgemm.results.compare import compare, read_sweep
from crossgemm.results.reader import read_run
from crossgemm.wording import counted

SHAPES = ["1x4096x4096", "16x8192x8192", "128x8192x8192", "1024x4096x4096"]
UNCHANGED, PLANTED = ("first", "second", "third"), "planted"
FAIL_ON = 0.03


def measure(folder: Path) -> None:
    os.environ["PLANT_SLOWDOWN"] = str(int(folder.name == PLANTED))
    crossgemm.run(
        workloads=["matmul-bf16", "fp8-tensor"],
        shapes=SHAPES,
        variant="accum=fast",
        providers=["subject", "twin", "vendor"],
        plugins=[Path(__file__).with_name("planted_slowdown.py")],
        out=folder,
        require_gpu=True,
    )


def subject_over_twin(folder: Path) -> list[float]:
    """Each case's paired ratio of times."""
    return [
        statistics.median(a / b for a, b in zip(subject.samples_us, twin.samples_us, strict=True))
        for subject, twin, _ in (one.rows for one in read_run(folder / "run.jsonl").measurements)
    ]


def changes(root: Path, pairs: list[tuple[str, str]]) -> list:
    sweeps = {name: read_sweep(root / name) for name in (*UNCHANGED, PLANTED)}
    return [one for a, b in pairs for one in compare(sweeps[a], sweeps[b], FAIL_ON).changes]


def main(root: Path) -> None:
    for name in (*UNCHANGED, PLANTED):
        if not (root / name).exists():
            measure(root / name)
    gaps = [abs(ratio - 1) for name in UNCHANGED for ratio in subject_over_twin(root / name)]
    print(f"one kernel against itself: at most {max(gaps):.2%} apart in {len(gaps)} cases")
    planted = subject_over_twin(root / PLANTED)
    print(f"planted slowdown: {min(planted) - 1:.1%} to {max(planted) - 1:.1%}")

    unchanged = changes(root, list(itertools.permutations(UNCHANGED, 2)))
    slowed = changes(root, [(name, PLANTED) for name in UNCHANGED])
    for title, rows in (
        ("unchanged code", unchanged),
        ("slowed rows", [one for one in slowed if one.latest.row.provider == "subject"]),
        ("their rivals", [one for one in slowed if one.latest.row.provider != "subject"]),
    ):
        verdicts = [one.verdict for one in rows]
        counts = ", ".join(f"{verdicts.count(one)} {one}" for one in sorted(set(verdicts)))
        regressions = counted(sum(one.is_regression for one in rows), "regression")
        print(f"{title}: {regressions}; {counts}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
