"""Every family of op, at realistic and awkward shapes, to find where we are slow. It ends with the worst cases."""

import statistics

import sweep_cases
from harness import main

SHOWN = 25

if __name__ == "__main__":
    if rows := main(list(sweep_cases.cases())):
        ratios = [row["ratio"] for row in rows]
        print(f"\n{len(rows)} cases: geometric mean {statistics.geometric_mean(ratios):.2f}. The worst first:")
        for row in sorted(rows, key=lambda row: row["ratio"])[:SHOWN]:
            print(f"{row['ratio']:6.2f}  {row['group']} {row['name']}")
