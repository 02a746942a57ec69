"""Compares the device with the CPU on PyTorch's op_db, module_db and optim_db."""

import argparse
import math
import os
import re
import sys
from pathlib import Path

from conformance import known_failures, pool, results, table


def shard(text):
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError(text)
    return slice(index - 1, None, count)


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(arguments):
    parser = argparse.ArgumentParser("conformance", description=__doc__)
    add = parser.add_argument
    add("--jobs", type=positive, default=os.cpu_count(), help="worker processes")
    add("--dtypes", nargs="+", choices=results.DTYPES, default=results.DTYPES, help="in the order to run them")
    add("--match", type=re.compile, default="", help="only entries whose name has this regular expression")
    add("--compiled", action="store_true", help="run op_db under torch.compile instead")
    add("--shard", type=shard, default=slice(None), metavar="I/N", help="only the I-th of N parts, from 1")
    add("--samples", type=positive, nargs="+", default=[None], help="cap for each entry; several caps make rounds")
    add("--time-limit", type=float, default=math.inf, metavar="SECONDS", help="stop then; --resume goes on")
    add("--case-limit", type=float, default=600, metavar="SECONDS", help="a longer case counts as a crash")
    add("--output", type=Path, default=Path("build/conformance.jsonl"))
    add("--resume", action="store_true", help="keep the output's results, and run the rest")
    add("--merge", type=Path, nargs="+", metavar="FILE", help="run nothing, and report on these outputs")
    add("--docs", type=Path, metavar="PAGE", help="rewrite the tables in this page")
    return parser.parse_args(arguments)


def run(options):
    if not options.resume:
        options.output.unlink(missing_ok=True)
    earlier = results.read([options.output]) if options.output.exists() else []
    left = set()

    def choose(device, torch_version, cases):
        done = {result.case: result for result in earlier if (result.device, result.torch) == (device, torch_version)}
        cases = [
            case for case in cases if options.match.search(case[1]) and (case[0] == "compiled") == options.compiled
        ]
        if not cases:
            sys.exit("no entry matches")
        rounds = [(case, cap) for cap in options.samples for case in cases[options.shard]]
        tasks = [(*case, cap) for case, cap in rounds if case not in done or not done[case].covers(cap)]
        left.update(tasks)
        print(f"{len(tasks)} cases to run on {device}, torch {torch_version}", flush=True)
        return tasks

    for result in pool.run(choose, options.dtypes, options.jobs, options.time_limit, options.case_limit):
        left.discard((*result.case, result.cap))
        results.append(options.output, result)
        if surprise := known_failures.surprise(result):
            print(f"{result.name} in {result.dtype}: {surprise}", flush=True)
    if left:
        print(f"Time ran out with {len(left)} cases left. --resume runs them.")
    return not left and options.output.exists()


def main(arguments=None):
    options = parse(arguments)
    is_complete = bool(options.merge) or run(options)
    found = results.read(options.merge or filter(Path.exists, [options.output]))
    print(table.totals(found))
    if options.docs:
        table.rewrite(options.docs, found)
    surprises = [f"{result.name} ({result.dtype})" for result in found if known_failures.surprise(result)]
    if surprises:
        print(f"{len(surprises)} unexpected: {', '.join(surprises)}")
    return 0 if is_complete and not surprises else 1


if __name__ == "__main__":
    sys.exit(main())
