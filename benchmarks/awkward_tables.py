"""The defaults on awkward tables, against a direct solver and against every fixed penalty."""

import argparse
import sys
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from awkward import awkward, compared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--most-rows", type=int, default=20_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    results = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.tables):
        table = awkward(seed, arguments.most_rows)
        results.append(found := compared(table))
        if found.is_false_claim or found.regret > 1.05 or not found.converged:
            print(seed, table.loss, len(table.train), table.kinds, found, flush=True)
    print(
        f"{len(results)} tables: {sum(x.is_false_claim for x in results)} falsely converged, "
        f"{sum(not x.converged for x in results)} not converged, "
        f"{sum(x.regret > 1.05 for x in results)} more than 5% above the best fixed penalty"
    )


if __name__ == "__main__":
    main()
