"""Whether our callbacks leave random Keras programs unchanged, on the backend in KERAS_BACKEND.

python -m benchmarks.programs --first 1000 --count 170 --out programs.jsonl
python -m benchmarks.programs --seed 1042
"""

import argparse
import gc
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

# The backends never free all that they compile, so a new process takes over after this many.
PROGRAMS_PER_PROCESS = 50


def set_defaults(cache):
    """The backends read these as they are imported, so only functions below import Keras."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    # Both runs of a program compile the same training step.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        os.environ.setdefault(threads, "1")


def describe(seed):
    import keras

    from tests.programs.program import draw

    program = draw(seed)
    return {
        "seed": seed,
        "backend": keras.backend.backend(),
        "truth": program.truth,
        "description": program.description,
    }


def run(seed, plain):
    from tests.programs.checks import check, check_plain
    from tests.programs.program import draw

    with tempfile.TemporaryDirectory() as folder:
        return (check_plain if plain else check)(draw(seed), folder)


def short(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def outcome(seed, plain):
    start = time.process_time()
    try:
        result = run(seed, plain)
    except Exception as error:  # recorded and counted, so that one failure does not hide others
        result = {"error": short(error)}
    return result | {"seconds": round(time.process_time() - start, 2)}


def new_worker():
    context = multiprocessing.get_context("spawn")
    # The backends' millions of objects would otherwise be walked again and again.
    return ProcessPoolExecutor(1, context, gc.set_threshold, (20_000, 20, 50))


def records(seeds, plain):
    waiting = list(seeds)
    while waiting:
        with new_worker() as worker:
            for seed in waiting[:PROGRAMS_PER_PROCESS]:
                waiting.remove(seed)
                record = worker.submit(describe, seed).result() | {"plain": plain}
                try:
                    yield record | worker.submit(outcome, seed, plain).result()
                except BrokenProcessPool as error:
                    yield record | {"error": short(error)}
                    break


def stored(path, plain):
    """The records of an earlier run of this kind, by seed."""
    if path is None or not path.exists():
        return {}
    earlier = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    backend = os.environ.get("KERAS_BACKEND")
    return {
        record["seed"]: record
        for record in earlier
        if record["plain"] == plain and backend in (None, record["backend"])
    }


def print_failure(record):
    if "error" in record:
        print(f"seed {record['seed']}: {record['description']}\n    {record['error']}", flush=True)


def print_counts(results, plain):
    passed = [record["keys"] for record in results if "error" not in record]
    counts = {"run": len(results), "failed": len(results) - len(passed)}
    if not plain:
        counts["with folds"] = sum("cv_loss" in keys for keys in passed)
        for how in ("to rounding", "within the spread of seeds", "not at all"):
            counts[f"compared {how}"] = sum(record.get("folds") == how for record in results)
        counts["with DBC"] = sum("dbc" in keys for keys in passed)
        counts["with nothing measured"] = sum(not keys for keys in passed)
    print(", ".join(f"{count} {name}" for name, count in counts.items()))


def run_one(seed, plain):
    import keras

    keras.config.disable_traceback_filtering()
    print(describe(seed)["description"], flush=True)
    print(json.dumps(run(seed, plain), indent=2))


def run_many(seeds, path, plain):
    earlier = stored(path, plain)
    results = [earlier[seed] for seed in seeds if seed in earlier]
    for record in results:
        print_failure(record)
    for record in records([seed for seed in seeds if seed not in earlier], plain):
        results.append(record)
        print_failure(record)
        if path is not None:
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
    print_counts(results, plain)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--count", type=int, default=170)
    parser.add_argument("--out", type=Path, help="a .jsonl file, whose seeds are not run again")
    parser.add_argument("--seed", type=int, help="run only this one, with a full traceback")
    parser.add_argument("--plain", action="store_true", help="check only that Keras repeats itself")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        set_defaults(cache)
        if options.seed is not None:
            run_one(options.seed, options.plain)
            return
        seeds = range(options.first, options.first + options.count)
        results = run_many(seeds, options.out, options.plain)
    if any("error" in record for record in results):
        sys.exit(1)


if __name__ == "__main__":
    main()
