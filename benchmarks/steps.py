"""A training step's time and memory, with the same model, batch and optimiser on both sides."""

from benchmarks.bench import Bench
from benchmarks.tables import gigabytes, table

_SIDES = {
    "plain": "plain PyTorch",
    "full": "reinlm, full softmax",
    "sampled": "reinlm, sampled softmax",
}


def measure_same_model(bench: Bench) -> str:
    return _compare(bench, "lm", steps=30 if bench.device == "cpu" else 500)


def measure_reinforce(bench: Bench) -> str:
    return _compare(bench, "reinforce", steps=2 if bench.device == "cpu" else 30)


def _compare(bench: Bench, task: str, steps: int) -> str:
    sides = [(side, "fp32") for side in _SIDES] + [("sampled", "bf16")] * (bench.device == "cuda")
    data, measured = bench.corpora / "wikitext-2", []
    for side, precision in sides:
        run = bench.run("benchmarks.time_steps", data, task, side, precision, steps)
        name = _SIDES[side] + f", {precision}" * (precision != "fp32")
        measured.append((name, run.result, run.result["device_bytes"] or run.peak_bytes))
    _, plain, plain_bytes = measured[0]
    rows = [
        [
            name,
            f"{result['seconds']:.3f}",
            f"{result['tokens'] / result['seconds']:,.0f}",
            f"{plain['seconds'] / result['seconds']:.1f}x",
            f"{gigabytes(peak)} ({peak / plain_bytes:.0%})",
        ]
        for name, result, peak in measured
    ]
    return table(["Step", "Seconds", "Tokens a second", "Speed", "Peak memory"], rows)
