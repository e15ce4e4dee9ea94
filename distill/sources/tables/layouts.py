"""Published data sets that are known by their columns, and how each gives its pairs."""

from collections.abc import Mapping, Set
from typing import NamedTuple


class Layout(NamedTuple):
    name: str
    known_by: Set[str]
    columns: Mapping[str, str]
    """By field. Of several columns with spaces between them, the first that the table has."""
    kinds: Mapping[tuple[str, str], str] = {}
    """By the columns of a side's text and image. They hold whichever side --columns puts these on."""
    to_evaluate: Mapping[str, str] | None = None
    """Other columns, for all but training."""
    has_no_others: bool = False
    """Its names are so common that only the whole header tells."""


_PAGES = {("query", "image"): "question", ("", "image"): "page"}
_QUERY_TO_PAGE = {"qry": "query", "pos_image_path": "image"}
MBEIR_KINDS = {"7": "change"}  # by task_id

IMG2DATASET = Layout(
    "img2dataset",
    {"key", "status", "caption"},
    {"qry_image_path": "jpg png webp key", "pos_text": "caption", "status": "status"},
)
LAYOUTS = (
    Layout(
        "M-BEIR",
        {"qid", "pos_cand_list"},
        {"qry": "query_txt", "qry_image_path": "query_img_path", "pos_id": "pos_cand_list", "task": "task_id"},
    ),
    Layout(
        "CIRR",
        {"pairid", "reference", "caption"},
        {"qry": "caption", "qry_image_path": "reference", "pos_image_path": "target_hard"},
        {("caption", "reference"): "change"},
    ),
    Layout(
        "FashionIQ",
        {"candidate", "captions"},
        {"qry": "captions", "qry_image_path": "candidate", "pos_image_path": "target"},
        {("captions", "candidate"): "change"},
    ),
    Layout(
        "CIRCO",
        {"reference_img_id", "relative_caption"},
        {"qry": "relative_caption", "qry_image_path": "reference_img_id", "pos_image_path": "gt_img_ids target_img_id"},
        {("relative_caption", "reference_img_id"): "change"},
    ),
    Layout(
        "colpali_train_set",
        {"query", "image", "image_filename", "answer"},
        {"qry": "query", "qry_image_path": "image", "pos_text": "answer"},
        _PAGES,
        _QUERY_TO_PAGE,
    ),
    Layout("ViDoRe", {"query", "image", "image_filename"}, _QUERY_TO_PAGE, _PAGES),
    Layout("VisRAG", {"query", "image", "source"}, _QUERY_TO_PAGE, _PAGES, has_no_others=True),
    IMG2DATASET,
)


def layout_of(names: Set[str]) -> Layout | None:
    matches = (each for each in LAYOUTS if (each.known_by == names if each.has_no_others else each.known_by <= names))
    return next(matches, None)
