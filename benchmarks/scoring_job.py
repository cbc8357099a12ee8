"""Times a whole study on Ray, against the scorer called on one condition at a time, on the same cores.

    python benchmarks/scoring_job.py tldr_valid1.jsonl --against OTHER_CHECKOUT
    python benchmarks/scoring_job.py tldr_valid1.jsonl --pilot --no-scorer

A job's time is everything from starting Python to its exit, with no report. The scorer's is only its calls:
loading the model, reading and shifting are left out. Every margin has to agree with the job's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import rmshift
from rmshift.shifts.conditions import expand

ROOT = Path(__file__).resolve().parents[1]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOB = "whole job"

PILOT = """
import json, sys, rmshift
print(sum(rmshift.run_study(**json.loads(sys.argv[1]), pilot=True)["seconds"].to_pylist()))
"""


def seeded_reward_model(folder):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(SMOLLM, num_labels=1, dtype=torch.float32)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    return str(folder)


def first_prompts(source, count, path):
    rows = rmshift.load_pairs(source).select(["context", "prompt", "chosen", "rejected"]).to_pylist()
    kept = list(dict.fromkeys(row["prompt"] for row in rows))[:count]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows if row["prompt"] in kept))
    return str(path)


def in_checkout(checkout, *arguments):
    """What Python prints, with that checkout's rmshift."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment, text=True)


def job(checkout, study):
    """Its seconds, and each margin by condition and pair."""
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--{name}={value}" for name, value in study.items()]
        start = time.perf_counter()
        in_checkout(checkout, "jobs/score.py", *flags, "--no-aggregate", f"--out={out}")
        seconds, rows = time.perf_counter() - start, rmshift.load_scores(out).to_pylist()
    return seconds, {(row["condition"], row["pair_id"]): row["margin"] for row in rows}


def one_at_a_time(study):
    pairs, scorer = (
        rmshift.load_pairs(study["dataset"]),
        rmshift.load_scorer(study["model"], device=study["device"]),
    )
    tables = {each.name: rmshift.apply_shift(pairs, each.name) for each in expand(study["shift"])}
    seconds, margins = 0.0, {}
    for condition, table in {"original": pairs, **tables}.items():
        start = time.perf_counter()
        found = scorer.score_pairs(table)["margin"].to_pylist()
        seconds += time.perf_counter() - start
        margins |= {
            (condition, key): each for key, each in zip(table["pair_id"].to_pylist(), found, strict=True)
        }
    return seconds, margins


def pilot(study):
    """The seconds that it foretells."""
    with tempfile.TemporaryDirectory() as out:
        return float(in_checkout(ROOT, "-c", PILOT, json.dumps(study | {"out": out})))


def report(runs, foretold):
    """`runs` holds each contender's seconds and margins, for each round. Gives the largest difference."""
    ours, expected = np.median([seconds for seconds, _ in runs[JOB]]), runs[JOB][0][1]
    conditions, gaps = len({condition for condition, _ in expected}), []
    print(f"{conditions} conditions of {len(expected) // conditions} pairs")
    for name, own in runs.items():
        assert all(margins.keys() == expected.keys() for _, margins in own), f"{name} scored other pairs"
        gaps.append(np.max([abs(margins[key] - expected[key]) for _, margins in own for key in expected]))
        seconds = np.median([seconds for seconds, _ in own])
        print(f"{name:<34}{seconds:>7.1f} s{seconds / ours:>7.2f}x   margins within {gaps[-1]:.1e}")
    if foretold:
        print(
            f"{'the pilot foretold':<34}{np.median(foretold):>7.1f} s{np.median(foretold) / ours - 1:>+8.1%}"
        )
    return np.max(gaps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--model", help="default: SmolLM2-135M with a seeded head")
    parser.add_argument("--prompts", type=int, default=48, help="the first so many, with all their pairs")
    parser.add_argument("--shift", default="word_perturb:p=0.1,0.3,0.5,0.7")
    parser.add_argument("--against", type=Path, help="another checkout of rmshift, to run the same job")
    parser.add_argument("--pilot", action="store_true", help="run a pilot before each job")
    parser.add_argument("--no-scorer", action="store_true", help="leave out the scorer on its own")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = args.model or seeded_reward_model(Path(folder, "smollm2"))
        study = {
            "dataset": first_prompts(args.dataset, args.prompts, Path(folder, "pairs.jsonl")),
            "model": str(Path(model).resolve()) if Path(model).exists() else model,
            "shift": args.shift,
            "device": "cpu",
        }
        contenders = {JOB: partial(job, ROOT)}
        if args.against:
            contenders["the other checkout's job"] = partial(job, args.against.resolve())
        if not args.no_scorer:
            contenders["scorer, one condition at a time"] = one_at_a_time
        runs, foretold = {name: [] for name in contenders}, []
        for _ in range(args.runs):
            foretold += [pilot(study)] if args.pilot else []
            for name, contender in contenders.items():
                runs[name].append(contender(study))
                print(f"{name}: {runs[name][-1][0]:.1f} s", flush=True)
    if not report(runs, foretold) <= 1e-4:
        sys.exit("The margins differ by more than 1e-4.")


if __name__ == "__main__":
    main()
