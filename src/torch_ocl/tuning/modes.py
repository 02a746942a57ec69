"""Immediate mode and the find modes. Each lists a task's solvers that fit its workspace, fastest first."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from torch_ocl.tuning import controls, ranker, system_db, user_db
from torch_ocl.tuning.records import Candidate, Ranking, Record, Timing, fastest_first
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.task import Task

Source = Literal["measured", "user_db", "system_db", "learned", "estimated"]
PREDICTED = ("learned", "estimated")

VERIFY_TOLERANCE = 1.15


class Option(NamedTuple):
    candidate: Candidate
    time_ms: float
    source: Source


def by_estimates(task: Task) -> list[Option]:
    return _predicted(ranker.estimated(task), "estimated")


def immediate(task: Task, contenders: list[Candidate] | None = None) -> Iterator[Option]:
    """Every option, whether it fits or not. The heuristics run only if nothing stored fits.

    The best of any `contenders` comes first, and the rest are ranked only if it is passed over.
    """
    own = user_db.current().get(task.key)
    for options in (_ranked(task, own, "user_db"), _ranked(task, system_db.get(task.key), "system_db")):
        if any(task.fits(option.candidate) for option in options):
            return iter(options)
    return _contender_first(task, own, contenders) if contenders else iter(_heuristics(task, own))


def find(task: Task, mode: str | None = None, exhaustive: bool = False) -> Iterable[Option]:
    mode, enforcement, db = controls.mode(mode), controls.enforcement(), user_db.current()
    if enforcement == "db_clean":
        db.forget(task.key)
        return immediate(task)
    exhaustive |= enforcement in ("search", "search_db_update")
    if mode == "normal" or enforcement in ("db_update", "search_db_update"):
        return _finish(Search(task, (), exhaustive), specialises=mode == "hybrid")
    if mode == "fast" and not exhaustive:
        return immediate(task)

    own, shipped = db.get(task.key), system_db.get(task.key)
    search = Search(task, own.timings if own and task.has_usual_timings else (), exhaustive)
    if options := _hit(task, own, "user_db", exhaustive):
        return options
    if options := _hit(task, shipped, "system_db", exhaustive):
        if mode != "trust_verify":
            return options
        assert shipped and shipped.ranking
        if _confirms_winner(search, options):
            _store(search, shipped.ranking)
            return options
    elif mode == "trust_verify" and not exhaustive and _confirms_prediction(search, own):
        return _store(search, Ranking(search.results, task.versions))
    return _finish(search, specialises=mode == "hybrid")


def stored(task: Task) -> list[Option]:
    return _ranked(task, user_db.current().get(task.key), "user_db")


def fitting(task: Task, options: Iterable[Option], count: int | None = None) -> list[Option]:
    """Each solver's best option that fits. Only then does `count` cut the list."""

    def best_of_each() -> Iterator[Option]:
        seen = set()
        for option in options:
            if option.candidate.solver not in seen and task.fits(option.candidate):
                seen.add(option.candidate.solver)
                yield option

    return list(itertools.islice(best_of_each(), count))


def is_current(task: Task, record: Record | None) -> bool:
    """Whether it has a ranking, and no solver has changed or appeared since."""
    return bool(record and record.ranking and set(task.versions) <= set(record.ranking.solvers))


def _ranked(task: Task, record: Record | None, source: Source) -> list[Option]:
    if not record or not record.ranking or not is_current(task, record):
        return []
    failed = _failed(task, record if source == "user_db" else user_db.current().get(task.key))
    timings = fastest_first(task.current(record.ranking.timings))
    return _measured(task, (timing for timing in timings if timing.candidate not in failed), source)


def _hit(task: Task, record: Record | None, source: Source, exhaustive: bool) -> list[Option]:
    if exhaustive and not (record and record.ranking and record.ranking.exhaustive):
        return []
    options = _ranked(task, record, source)
    return options if any(task.fits(option.candidate) for option in options) else []


def _failed(task: Task, record: Record | None) -> set[Candidate]:
    return {timing.candidate for timing in task.current(record.timings) if not timing.time_ms} if record else set()


def _contender_first(task: Task, own: Record | None, contenders: list[Candidate]) -> Iterator[Option]:
    best = _heuristics(task, own, contenders)[:1]
    yield from best
    yield from (option for option in _heuristics(task, own) if option not in best)


def _heuristics(task: Task, own: Record | None, among: list[Candidate] | None = None) -> list[Option]:
    learned = ranker.learned(task, user_db.current().recent(), among) if task.problem.dtype.is_floating_point else None
    failed = _failed(task, own)
    options = _predicted(learned, "learned") if learned else _predicted(ranker.estimated(task, among), "estimated")
    return [option for option in options if option.candidate not in failed]


def _predicted(times: Mapping[Candidate, float], source: Source) -> list[Option]:
    return sorted((Option(candidate, time_ms, source) for candidate, time_ms in times.items()), key=lambda o: o.time_ms)


def _measured(task: Task, timings: Iterable[Timing], source: Source) -> list[Option]:
    allowed = (timing for timing in timings if task.is_allowed(timing.candidate))
    return [Option(timing.candidate, timing.time_ms, source) for timing in allowed if timing.time_ms]


def _confirms_winner(search: Search, options: list[Option]) -> bool:
    (winner,) = fitting(search.task, options, 1)
    search.run([winner.candidate])
    timing = search.timings.get(winner.candidate)
    return bool(timing and timing.time_ms and timing.time_ms < VERIFY_TOLERANCE * winner.time_ms)


def _confirms_prediction(search: Search, own: Record | None) -> bool:
    """Whether the ranker's first solver beats its second."""
    predicted = fitting(search.task, _heuristics(search.task, own), 2)
    best_two = [option for option in predicted if option.source == "learned"]
    search.run(option.candidate for option in best_two)
    winner = next((timing for timing in search.results if timing.time_ms), None)
    return bool(best_two and winner and winner.candidate == best_two[0].candidate)


def _finish(search: Search, specialises: bool) -> list[Option]:
    search.run(search.shortlist())
    if specialises:
        search.run(search.specialised_shortlist())
    return store_ranking(search)


def store_ranking(search: Search) -> list[Option]:
    """Ends a search."""
    return _store(search, Ranking(search.results, search.task.versions, search.exhaustive))


def store_timings(search: Search) -> None:
    """Of a search that will go on. A failure waits for the end, when it may prove to be the device's."""
    if fresh := tuple(timing for timing in search.results if timing.time_ms and timing.candidate in search.fresh):
        user_db.current().remember(search.task.record(fresh, None))


def _store(search: Search, ranking: Ranking) -> list[Option]:
    """Keeps the new timings, and the ranking too if neither the workspace nor the user excluded a solver."""
    task = search.task
    for candidate in task.candidates:
        task.fits(candidate)
    is_whole = not task.only and (not task.shortfalls or controls.stores_short_searches())
    is_credible = any(timing.time_ms for timing in search.results)  # if all fail, the fault is likely the device's
    fresh = tuple(timing for timing in search.results if timing.candidate in search.fresh)
    if is_credible and task.has_usual_timings and (fresh or is_whole):
        ranking = replace(ranking, timings=tuple(task.current(ranking.timings)))
        user_db.current().remember(task.record(fresh, ranking if is_whole else None))
    options = _measured(task, search.results, "user_db")
    return [option._replace(source="measured") if option.candidate in search.fresh else option for option in options]
