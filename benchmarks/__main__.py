"""`make bench`: run the benchmarks one after another, and write their tables into docs/."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import evaluation, finetuning, large_corpus, race, steps
from benchmarks.bench import Bench, describe_machine
from benchmarks.tables import publish

BENCHMARKS = {
    "race": race.measure,
    "same-model": steps.measure_same_model,
    "reinforce-step": steps.measure_reinforce,
    "evaluation": evaluation.measure,
    "large-corpus": large_corpus.measure,
    "finetuning": finetuning.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--corpora", type=Path, default=os.environ.get("REINLM_CORPORA", "corpora"))
    parser.add_argument("--docs", type=Path, default=Path(__file__).parent.parent / "docs")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--threads", type=int, default=0, help="by default, as PyTorch chooses")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {unknown.pop()!r}; there are {', '.join(BENCHMARKS)}")
    for corpus in ("ptb", "wikitext-2"):
        if not (options.corpora / corpus / "train.txt").is_file():
            parser.error(
                f"put train.txt, valid.txt and test.txt in {options.corpora / corpus}, "
                "or set REINLM_CORPORA"
            )

    device, threads, machine = describe_machine(options.device, options.threads)
    for name in options.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(options.corpora.absolute(), Path(scratch), options.docs, device, threads)
            text = f"{BENCHMARKS[name](bench)}\n\n{machine}"
        print(f"## {name}\n\n{text}\n", flush=True)
        publish(options.docs / "performance.md", f"{name} {device}", text)


if __name__ == "__main__":
    main()
