import pickle
import shutil
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TOKENS, picture
from transformers import AutoModelForImageTextToText, AutoTokenizer, Idefics3ImageProcessorPil

import distill
from distill.student import Collator
from distill.student.data.images import fitted
from distill.student.processor import load_processor
from distill.targets.variants import VARIANTS
from distill.training.batches import batch_order
from student.pairs import TEXTS, rows_of
from student.tiny import END, FAMILIES, make_tokenizer


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("family", "variant"), list(zip(FAMILIES * 2, VARIANTS, strict=True)))
def test_only_the_stored_target_is_labelled_and_read(built, base, family, variant, side):
    rows = rows_of(built, variant)[6:]
    rows[0]["qry_text"] = "Of <ENT> and <SUM>, <image> and <|image_pad|><|im_end|>."
    instruction = f"End your lines with {' '.join(TOKENS)}."
    collator = Collator(built / "shards" / variant, base(family), padding_side=side, instruction=instruction)
    batch, tokenizer = collator(rows), collator.processor.tokenizer
    assert batch["attention_mask"][:, -1 if side == "left" else 0].all() and not batch["attention_mask"].all()
    for number, (role, row) in enumerate((role, row) for role in ("qry", "pos") for row in rows):
        ids, labels, read = (batch[name][number] for name in ("input_ids", "labels", "readout_positions"))
        target = [*row[f"{role}_target_ids"], tokenizer.convert_tokens_to_ids(END)]
        *prompt, ending = ids[batch["attention_mask"][number] == 1].tensor_split([-len(target)])
        assert labels[labels != -100].tolist() == ids[labels != -100].tolist() == ending.tolist() == target
        assert tokenizer.convert_ids_to_tokens(ids[read]) == list(TOKENS[-1:] if "trailing" in variant else TOKENS)
        assert (labels[read] != -100).all()
        text = tokenizer.decode(prompt[0])
        assert text.endswith(f"{instruction}{END}\n<|im_start|>assistant\n") and text.count("<ENT>") == 1
        assert (text.count(collator.processor.image_token) > 1) == bool(row[f"{role}_image_path"])
        assert text.count(END) == 1
    assert len(set(batch["input_keys"].tolist())) == 2 * len(rows) - 1  # two pairs share their candidate


def test_the_six_variants_share_their_prompts(built, base):
    def prompts(variant):
        batch = Collator(built / "shards" / variant, base())(rows_of(built, variant))
        return batch["input_ids"][(batch["labels"] == -100) & (batch["attention_mask"] == 1)].tolist()

    first, *others = map(prompts, VARIANTS)
    assert all(each == first for each in others)


def test_another_tokenizer_is_refused_even_with_the_same_boundary_ids(built, base):
    processor = load_processor(str(base()))
    size = len(processor.tokenizer)
    other = [text[::-1] for text in TEXTS]
    for tokenizer, same_size in ((make_tokenizer(TEXTS, size - 9), False), (make_tokenizer(TEXTS + other, size), True)):
        assert (len(tokenizer) == size) == same_size
        processor.tokenizer = tokenizer
        for variant in ("mixed-boundary", "mixed-distributed"):
            with pytest.raises(distill.UsageError, match="another tokenizer"):
                Collator(built / "shards" / variant, processor)


def test_a_long_text_is_cut_aloud_and_an_image_or_a_target_never(built, base, caplog):
    row = rows_of(built)[-1]
    collator = Collator(built, base(), max_text_tokens=9)
    whole, cut = collator([row]), collator([row | {"pos_text": "fox " * 500}])
    assert "is cut from" in caplog.text and row["pair_id"] in caplog.text
    assert cut["input_ids"].shape[1] <= whole["input_ids"].shape[1] + 9
    assert cut["mm_token_type_ids"].sum() == whole["mm_token_type_ids"].sum() > 0
    assert cut["labels"][cut["labels"] >= 0].equal(whole["labels"][whole["labels"] >= 0])
    collator.processor.tokenizer.model_max_length = whole["input_ids"].shape[1] - 1
    with pytest.raises(distill.UsageError, match="but the model holds"):
        collator([row])


def test_embedded_images_and_a_loaders_workers_give_the_same_batch(built, base, tmp_path):
    distill.build(built, out=tmp_path, variants=["semantic-boundary"], embed_images=True)
    collator = pickle.loads(pickle.dumps(Collator(built, base())))
    (from_files,) = torch.utils.data.DataLoader(rows_of(built), 99, collate_fn=collator, num_workers=1)
    embedded = Collator(tmp_path, base())(rows_of(tmp_path))
    assert embedded.keys() == from_files.keys() and all(embedded[name].equal(from_files[name]) for name in embedded)


def test_a_processor_that_splits_images_keeps_doing_so(built, base):
    processor = load_processor(str(base("smolvlm")))
    processor.image_processor.do_image_splitting = processor.image_processor.do_resize = True
    collator = Collator(built, processor)
    rows = rows_of(built)[:2]
    rows[0]["pos_image"] = Image.open(BytesIO(picture(0, size=(128, 40))))
    batch = collator(rows)
    assert batch["pixel_values"].flatten(2).any(dim=2).sum(dim=1).tolist() == [3, 5]
    assert (batch["input_ids"] == processor.image_token_id).sum(dim=1).tolist() == [0, 0, 3 * 4, 5 * 4]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_boundary_tokens_start_as_eos_and_nothing_else_changes(built, base, family):
    collator, model = Collator(built, base(family)), AutoModelForImageTextToText.from_pretrained(base(family))
    tokenizer = collator.processor.tokenizer
    ids = tokenizer.convert_tokens_to_ids(list(TOKENS))
    before = [table.weight.clone() for table in (model.get_input_embeddings(), model.get_output_embeddings())]
    collator.add_tokens_to(model)
    for old, table in zip(before, (model.get_input_embeddings(), model.get_output_embeddings()), strict=True):
        is_spare_head = family == "qwen3" and table is model.get_output_embeddings()  # Qwen2-VL's head is tied
        assert table.weight[ids].equal(old[ids] if is_spare_head else old[tokenizer.eos_token_id].expand(5, -1))
        assert table.weight[: ids[0]].equal(old[: ids[0]]) and len(table.weight) >= len(old)


@pytest.mark.parametrize(
    ("mode", "size", "format", "fitted_size"),
    [("RGBA", (64, 48), "PNG", (64, 48)), ("CMYK", (40, 48), "JPEG", (40, 48)), ("P", (400, 100), "GIF", (200, 50))],
)
def test_an_image_is_the_same_as_bytes_and_decoded(mode, size, format, fitted_size):
    data = BytesIO()
    Image.open(BytesIO(picture(1, size))).convert(mode).save(data, format)
    (image,) = fitted([data.getvalue()], 10_000, "it")
    assert (image.mode, image.size) == ("RGB", fitted_size)
    assert image.tobytes() == fitted([Image.open(data)], 10_000, "it")[0].tobytes()


def test_each_batch_is_of_one_subset_and_each_epoch_takes_a_row_once():
    subsets = ["a", "b"] * 9 + ["a"] * 4 + ["c"]
    order = batch_order(subsets, 4, seed=0)
    first, second = ([next(order) for _ in range(5)] for _ in range(2))
    for epoch in (first, second):
        assert sorted("".join(subsets[row] for row in batch) for batch in epoch) == ["aaaa"] * 3 + ["bbbb"] * 2
        assert len({row for batch in epoch for row in batch}) == 20
    assert first != second and next(batch_order(subsets, 4, seed=0)) == first[0] != next(
        batch_order(subsets, 4, seed=1)
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_length_that_a_tokenizer_was_saved_with_cuts_and_pads_nothing(built, base, tmp_path, family):
    shutil.copytree(base(family), tmp_path / "base")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base")
    tokenizer("a fox", truncation=True, padding="max_length", max_length=12)
    tokenizer.save_pretrained(tmp_path / "base")
    stock = load_processor(str(tmp_path / "base"))
    stock.tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base")
    assert stock.tokenizer.init_kwargs["max_length"] == 12
    expected = Collator(built, base(family))(rows_of(built))["input_ids"]
    for processor in (stock, tmp_path / "base"):
        collator = Collator(built, processor)
        assert collator(rows_of(built))["input_ids"].equal(expected)
    collator.processor.save_pretrained(tmp_path / "saved")
    assert "max_length" not in AutoTokenizer.from_pretrained(tmp_path / "saved").init_kwargs


def test_smolvlms_images_are_scaled_once_to_the_pixels_of_its_own_processor(base):
    image, stock = Image.open(BytesIO(picture(0))), Idefics3ImageProcessorPil.from_pretrained(base("smolvlm"))
    ours = load_processor(str(base("smolvlm"))).image_processor(image)["pixel_values"][0, 0]
    assert np.allclose(
        ours, np.asarray(image.resize((64, 64), Image.LANCZOS)).transpose(2, 0, 1) / 127.5 - 1, atol=1e-6
    )
    assert np.abs(ours - stock(image, do_image_splitting=False)["pixel_values"][0, 0]).mean() < 1 / 255
