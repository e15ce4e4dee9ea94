"""The two JSON files that caption data sets come as: COCO's, and Karpathy's splits."""

import posixpath
from collections.abc import Iterator
from typing import Any

from distill.sources.tables.columns import BadRecord, Columns, Record


def caption_records(whole: dict[str, Any], columns: Columns) -> Iterator[Record] | None:
    """None for any other object."""
    images = whole.get("images")
    if not isinstance(images, list) or not images or not all(isinstance(image, dict) for image in images):
        return None
    if isinstance(annotations := whole.get("annotations"), list) and "file_name" in images[0]:
        return _coco(images, annotations, columns)
    return _karpathy(images, columns) if "sentences" in images[0] and "filename" in images[0] else None


def _coco(images: list[dict[str, Any]], annotations: list[Any], columns: Columns) -> Iterator[Record]:
    files = {str(image.get("id")): image.get("file_name") for image in images}
    uncaptioned = set(files)
    for annotation in annotations:
        if not isinstance(annotation, dict) or "caption" not in annotation:
            yield BadRecord("an annotation with no caption; of COCO's files, give captions_*.json")
        elif (image_id := str(annotation.get("image_id"))) not in files:
            yield BadRecord(f"no image has the id {image_id!r:.40}")
        else:
            uncaptioned.discard(image_id)
            yield columns.captioned(files[image_id], annotation["caption"])
    if uncaptioned:
        columns.findings.warn(f"{len(uncaptioned):,} images have no caption, and give no pair.")


def _karpathy(images: list[dict[str, Any]], columns: Columns) -> Iterator[Record]:
    """Targets made from its test images would spoil the usual benchmark, so only `train` is read by default."""
    splits = {str(image.get("split")) for image in images}
    only_train = not columns.splits and bool(splits & {"train", "restval"})
    if only_train and splits - {"train", "restval"}:
        columns.findings.say("Reading the split train. Choose another with --split.")
    for image in images:
        split, sentences = image.get("split"), image.get("sentences")
        if split == "restval" and "restval" not in columns.splits:  # by custom, these are trained on too
            split = "train"
        if split == "train" or not only_train:
            path = posixpath.join(str(image.get("filepath") or ""), str(image.get("filename") or ""))
            listed = sentences if isinstance(sentences, list) else [sentences]
            captions = [sentence.get("raw") if isinstance(sentence, dict) else sentence for sentence in listed]
            yield columns.captioned(path, captions) | ({"split": split} if columns.splits else {})
