"""Time to a given validation perplexity, against the PyTorch example's recipe."""

import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench, Finished
from benchmarks.tables import gigabytes, table

_CURVES = Path(__file__).parent / "baselines" / "example_recipe_curves.json"
_TITLES = {"ptb": "PTB", "wikitext-2": "WikiText-2"}
_TIMED_STEPS = {"cpu": 60, "cuda": 1000}
_OURS = {
    "ptb": ["--preset quick --epochs 0"],
    "wikitext-2": ["--preset quick --epochs 0", "--preset quick"],
}


@dataclass(frozen=True)
class Race:
    title: str
    baseline: list[tuple[float, float]]  # Seconds and validation perplexity after each epoch.
    baseline_bytes: int
    ours: dict[str, Finished]


def measure(bench: Bench) -> str:
    races = [_race(bench, corpus) for corpus in _TITLES]
    picture = f"time-to-perplexity-{bench.device}.png"
    _plot(races, bench.docs / picture)
    head = ["Corpus", "Run", "Valid", "Test", "Seconds", "Peak memory", "Sooner"]
    rows = [row for race in races for row in _rows(race)]
    return f"{table(head, rows)}\n\n![Validation perplexity against time]({picture})"


def _race(bench: Bench, corpus: str) -> Race:
    data, curve = bench.corpora / corpus, json.loads(_CURVES.read_text())[corpus]
    steps = _TIMED_STEPS[bench.device]
    timed = bench.run("benchmarks.baselines.example_recipe", data, "--epochs=1", f"--steps={steps}")
    training, validating = timed.result["train_seconds"], timed.result["valid_seconds"]
    start_up = timed.seconds - training - validating
    an_epoch = timed.result["step_seconds"] * curve["steps_an_epoch"] + validating
    baseline = [(start_up + n * an_epoch, value) for n, value in enumerate(curve["perplexity"], 1)]
    ours = {flags: bench.train("--data", data, *flags.split()) for flags in _OURS[corpus]}
    return Race(_TITLES[corpus], baseline, timed.peak_bytes, ours)


def _rows(race: Race) -> list[list[str]]:
    seconds, target = race.baseline[-1]
    name = f"the example's recipe, {len(race.baseline)} epochs"
    rows = [
        [
            race.title,
            name,
            f"{target:.1f}",
            "",
            f"{seconds:,.0f}",
            gigabytes(race.baseline_bytes),
            "",
        ]
    ]
    for flags, run in race.ours.items():
        valid, test = (run.result[split]["perplexity"] for split in ("valid", "test"))
        sooner = f"{seconds / run.seconds:.1f}x" if valid <= target else "not reached"
        figures = [f"{valid:.1f}", f"{test:.1f}", f"{run.seconds:,.0f}", gigabytes(run.peak_bytes)]
        rows.append([race.title, f"`{flags}`", *figures, sooner])
    return rows


def _plot(races: list[Race], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, race in zip(figure.subplots(1, len(races)), races, strict=True):
        axes.axhline(race.baseline[-1][1], color="0.7", linestyle=":")
        axes.plot(
            *zip(*race.baseline, strict=True), "o-", color="0.4", label="the example's recipe"
        )
        for (flags, run), marker in zip(race.ours.items(), "D^", strict=False):
            axes.plot(run.seconds, run.result["valid"]["perplexity"], marker, label=flags)
        axes.set(title=race.title, xlabel="seconds, whole process")
        axes.set_ylabel("validation perplexity")
        axes.legend(loc="upper right", fontsize="small")
    figure.savefig(path, dpi=110)
