"""A labeller who knows which claims the stand-in teacher has made up."""

from samples import read_lines, write_lines

import distill
from standins.judge import FALSE


def labels_of(sheet, by="a script", truth=lambda line: FALSE not in line["claim"]):
    return [line | {"label": truth(line), "by": by} for line in read_lines(sheet)]


def label_sample(*runs, sample, **options):
    """Draws a sheet beside the first run, labels all of it, and returns each run's figures."""
    distill.draw_sample(*runs, sample=sample, to=(sheet := runs[0].parent / "sheet.jsonl"), **options)
    return distill.label(*runs, labels=write_lines(sheet.with_name("labels.jsonl"), labels_of(sheet)), progress=False)
