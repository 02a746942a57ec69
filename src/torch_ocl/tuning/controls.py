"""The environment variables that steer Find."""

from collections.abc import Collection

from torch_ocl.plan import Settings
from torch_ocl.runtime import environment
from torch_ocl.tuning.problem import KINDS, load_kinds

MODES = ("normal", "fast", "hybrid", "dynamic_hybrid", "trust_verify")
ENFORCEMENTS = ("none", "db_update", "search", "search_db_update", "db_clean")

MODE = "PYTORCH_OCL_FIND_MODE"
ENFORCE = "PYTORCH_OCL_FIND_ENFORCE"
ONLY_SOLVER = "PYTORCH_OCL_FIND_ONLY_SOLVER"


def mode(asked: str | None = None) -> str:
    if asked is not None:
        return environment.match("mode", str(asked), MODES)
    return environment.choice(MODE, MODES) or "dynamic_hybrid"


def enforcement() -> str:
    return environment.choice(ENFORCE, ENFORCEMENTS) or "none"


def finds_in_models(settings: Settings) -> bool:
    is_asked = settings.benchmark or settings.cudnn_benchmark or environment.text(MODE) is not None
    return is_asked or enforcement() in ("search", "search_db_update", "db_clean")


def stores_short_searches() -> bool:
    return environment.boolean("PYTORCH_OCL_FIND_INSUFFICIENT_WORKSPACE_ALLOW_DB_UPDATE")


def only_solvers(also_known: Collection[str]) -> set[str]:
    """The names that the user allows, of any kind of problem."""
    names = environment.items(ONLY_SOLVER)
    if not names:
        return set()
    load_kinds()
    known = dict.fromkeys([*also_known, *(solver.name for _, solvers in KINDS.values() for solver in solvers)])
    return {environment.match(f"A name in {ONLY_SOLVER}", name, known) for name in names}
