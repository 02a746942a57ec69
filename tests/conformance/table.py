"""The generated part of docs/ops.md."""

from collections import Counter, defaultdict

from conformance import known_failures
from conformance.results import DTYPES, STATUSES

MARKER = "<!-- `make conformance` writes the rest of this page. -->"


def totals(results):
    groups = defaultdict(list)
    for result in results:
        if result.trials:
            groups[result.device, result.torch, result.dtype].append(result)
    rows = []
    for key, group in sorted(groups.items(), key=lambda item: (item[0][:2], DTYPES.index(item[0][2]))):
        statuses = Counter(result.status for result in group)
        on_device = sum(result.status == "right" and not result.fallbacks for result in group)
        caps = " or ".join(sorted({str(result.cap or "none") for result in group}))
        shares = [f"{count} ({count / len(group):.1%})" for count in (statuses["right"], on_device)]
        trials = f"{sum(result.trials for result in group):,}"
        rows.append([*key, caps, trials, len(group), *shares, *(statuses[status] for status in STATUSES[1:])])
    return _table(["device", "torch", "dtype", "cap", "trials", "entries", "right", "no fallback", *STATUSES[1:]], rows)


def rewrite(page, results):
    method, _, earlier = page.read_text().partition(MARKER)
    sections = {
        "Totals": "\n".join([totals(results), *_other_totals(earlier, results)]),
        "Known failures": _known(),
        "Entries": _entries(results),
    }
    generated = "".join(f"\n\n## {title}\n\n{text}" for title, text in sections.items())
    page.write_text(method + MARKER + generated + "\n")


def _other_totals(earlier, results):
    """The page's rows for devices and dtypes that this run did not have."""
    fresh = {(result.device, result.dtype) for result in results}
    rows = (line for line in earlier.splitlines() if "%) |" in line)
    return [row for row in rows if tuple(row.removeprefix("| ").split(" | ")[0:3:2]) not in fresh]


def _known():
    rows = [
        [
            _code(failure.names),
            "all" if failure.dtypes == DTYPES else ", ".join(failure.dtypes),
            failure.status,
            failure.cause,
        ]
        for failure in known_failures.KNOWN
    ]
    return _table(["entries", "dtypes", "status", "cause"], rows)


def _entries(results):
    """Entries with the same row share it. A cell has the worst result of any device."""
    by_name = defaultdict(list)
    for result in results:
        if result.trials:
            by_name[result.name].append(result)
    names = defaultdict(list)
    for name, found in sorted(by_name.items()):
        names[tuple(_cell([result for result in found if result.dtype == dtype]) for dtype in DTYPES)].append(name)
    order = sorted(names, key=lambda cells: (sorted(set(cells) - {"yes", "-"}), -len(names[cells])))
    return _table([*DTYPES, "entries"], [[*cells, _code(names[cells])] for cells in order])


def _cell(results):
    if not results:
        return "-"
    status = max((result.status for result in results), key=STATUSES.index)
    return status if status != "right" else "CPU" if any(result.fallbacks for result in results) else "yes"


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
