"""From a planned study to its report."""

from typing import Any

from distill.core.errors import log
from distill.student import processes
from distill.student.study import Study

from .server import reporting


def start_study(study: Study, variant: str | None) -> dict[str, Any] | None:
    """Run the pending cells, or those of `variant`. The first process gets the report, once no cell is left."""
    cells = processes.from_all([cell for cell in study.pending() if variant in (None, cell.variant)])[0]
    if processes.rank():  # under a launcher, the first process speaks to Prefect for all
        for cell in cells:
            study.train(cell)
            study.evaluate(cell)
        return None
    if cells:
        with reporting(meanwhile=lambda: None):
            from .study import run_cells

            run_cells(study, cells)
    if left := study.pending():
        log.info("%s is done. The table needs %d more: %s.", variant, len(left), ", ".join(map(str, left)))
        return None
    return study.report()
