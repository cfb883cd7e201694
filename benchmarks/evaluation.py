"""Full-softmax evaluation beside the bare matrix products that it cannot do without."""

from benchmarks.bench import Bench
from benchmarks.tables import table

_SIZES = (256, 650)


def measure(bench: Bench) -> str:
    rows = []
    for size in _SIZES:
        result = bench.run("benchmarks.time_evaluation", bench.corpora / "wikitext-2", size).result
        ours, bare = result["evaluation"], result["products"]
        rows.append(
            [
                f"1 x {size}",
                f"{result['tokens']:,}",
                f"{ours:.2f}",
                f"{bare:.2f}",
                f"{ours / bare:.2f}",
            ]
        )
    return table(["Model", "Tokens", "Evaluation, seconds", "Products, seconds", "Ratio"], rows)
