"""Marks, chats, lists and frames: each row gives its right pairs, or says why not."""

import pytest
from samples import chat, pictures, row, write_lines
from sources_read import lines, opened, parquet, read, saved

import distill
from distill import UsageError


@pytest.fixture
def folder(tmp_path):
    return pictures(tmp_path / "data", "a.jpg", "b.jpg", "c.jpg")


AB = ("a.jpg", "b.jpg")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<|image_1|><|image_2|> What differs?", "What differs?"),
        ("<image>\n<image>\nWhat differs?", "What differs?"),
        ("What differs? <image 1> <image 2>", "What differs?"),
        ("Compare <|image_1|><|image_2|> closely.", "Compare the images closely."),
        ("Is <|image_2|> darker than <|image_1|>?", "Is image 2 darker than image 1?"),
        ("<|vision_start|><|image_pad|><|vision_end|>" * 2 + "What differs?", "What differs?"),
        ("(<image>./</image>)\n(<image>./</image>)\nWhat differs?", "What differs?"),
        *((f"{mark}{mark} What differs?", "What differs?") for mark in ("<|image|>", "<|image_pad|>", "<ImageHere>")),
        ("Is <image> darker than <image>?", "Is image 1 darker than image 2?"),
        ("<image>A hen. <image>An egg.", "Image 1: A hen. Image 2: An egg."),
        ("<|image_1|> and <|image_2|>: is <|image_1|> older?", "Image 1 and image 2: is image 1 older?"),
    ],
)
def test_marks_for_all_images_of_a_list_make_one_input_in_a_table_and_in_a_chat(folder, text, expected):
    table = lines(folder, row(text, list(AB), "p"))
    dialogue = write_lines(folder / "chat.jsonl", [{"messages": chat(text, "p"), "images": AB}])
    assert read(table) == read(dialogue) == [(("images", expected, AB), ("text", "p"))]


def test_a_list_without_such_marks_gives_a_pair_for_each_image_unless_its_column_or_its_depth_says_otherwise(folder):
    for text in ("", "<|image_1|>\n"):
        assert [pos for _, pos in read(lines(folder, row("q", "", text, list(AB))))] == [("image", each) for each in AB]
    together = [(("text", "q"), ("images", AB))]
    assert read(lines(folder, {"qry": "q", "pos_image_paths": AB})) == together
    assert read(lines(folder, row("q", "", "", [AB]))) == together
    texts = ["<image><image> One?", "<image><image> Two?"]
    assert [pos[1:] for _, pos in read(lines(folder, row("q", "", texts, AB)))] == [("One?", AB), ("Two?", AB)]
    assert [pos[1:] for _, pos in read(lines(folder, row("q", "", ["<image> x", "<image> y"], AB)))] == [
        ("x", "a.jpg"),
        ("y", "b.jpg"),
    ]


def test_a_chats_parts_are_read_in_order_and_a_later_turn_is_about_the_same_images(folder):
    parts = [{"type": "image_url", "value": "a.jpg"}, {"type": "text", "value": "or"}, {"image": "b.jpg"}]
    answer = [{"type": "text", "value": "The first."}]
    assert read(lines(folder, {"messages": chat(parts, answer, "Why?", "It is red.")})) == [
        (("images", "Image 1\nor\nImage 2", AB), ("text", "The first.")),
        (("images", "Why?", AB), ("text", "It is red.")),
    ]
    assert read(lines(folder, {"messages": chat(parts[:2], answer)}))[0][0] == ("image_text", "or", "a.jpg")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": chat("<video>What is it?", "A dog."), "videos": ["dog.mp4"]}, "Save its frames in a folder"),
        ({"messages": chat("What is it?", "A dog."), "video": "dog.MOV"}, "Save its frames in a folder"),
        ({"messages": chat([{"type": "video", "video": "dog.webm"}], "A dog.")}, "Save its frames in a folder"),
        ({"messages": chat("<audio>What is it?", "A bell."), "audios": ["bell.wav"]}, "is a sound file"),
        ({"messages": chat("<video>What is it?", "A dog.")}, "names no folder of frames"),
        ({"messages": chat("<video>What is it?", "A dog."), "images": ["a.jpg"]}, "names no folder of frames"),
        ({"messages": chat("What is it?", "<image>")}, "marks 1 image(s), but it has none"),
        ({"messages": chat("<image><image>Which?", "x"), "images": ["a.jpg"]}, "marks 2 image(s), but it has 1"),
        (row("q", "", "", "paper.pdf"), "Save its pages as images"),
        (row("<video>\nWhat is it?", "a.jpg", "p"), "names no folder of frames"),
        (row("q", "", "<image>"), "marks 1 image(s), but it has none"),
        (row("<|image_1|> but at night", "", "", "a.jpg"), "marks an image, but has none"),
        (row("<|image_1|><|image_2|>", "a.jpg", "p"), "marks 2 image(s), but it has 1"),
        (row("<|image_1|><|image_2|>", [*AB, "c.jpg"], "p"), "marks 2 image(s), but it has 3"),
        (row("Does <image 1> match <image 2> in colour?", "a.jpg", "p"), "marks 2 image(s), but it has 1"),
        (row("Is <image> older than <image> or not?", [*AB, "c.jpg"], "p"), "marks 2 image(s), but it has 3"),
        ({"messages": chat("<image>Who?", "A", "<image>And here?", "B"), "images": ["a.jpg"]}, "more marks"),
        ({"messages": chat("<image>Find <ref-object>.", "<bbox>"), "images": ["a.jpg"]}, "which is not understood"),
        (row("q", "", "<image>", AB), "marks 1 image(s), but it has 2"),
        (row("", AB, "<__dj__image> A hen. <|__dj__eoc|> <__dj__image> An egg."), "<__dj__image>, which is not"),
        (row("<img>a.jpg</img> What is it?", "", "p"), "which is not understood"),
        (row("<image>" * 17, ["a.jpg"] * 17, "p"), "17 images, and the limit is 16"),
        (row("<image>" * 5000, ["a.jpg"] * 5000, "p"), "5,000 images, and the limit is 16"),
        (row("<image><image> but red", AB, "p", qry_kind="change"), "change, which is for one image"),
    ],
)
def test_what_cannot_be_read_rightly_is_a_bad_row_that_says_why(folder, record, cause):
    good = {"messages": chat("Hello", "Hi")} if "messages" in record else row("q", "", "p")
    found = distill.check(lines(folder, good, record), progress=False)
    assert (found["pairs"]["usable"], found["reasons"]) == (1, {"bad_row": 1})
    assert cause in found["problems"][0]["detail"]


def test_a_chat_finds_its_images_by_number_or_in_its_turns_and_gives_only_answers_that_are_to_be_learnt(folder):
    def images(*texts):
        return [query[-1] for query, _ in read(lines(folder, {"messages": chat(*texts), "images": AB}))]

    assert images("<|image_2|>", "x", "<|image_1|>", "y", "<|image_2|> again", "z") == ["b.jpg", "a.jpg", "b.jpg"]
    assert images("<|image_1|>", "x", "<|image_1|>", "y") == list(AB)
    asked, wrong, again, right = chat("Who?", "A cat.", "Sure?", "A hen.")
    records = [
        {"messages": [asked | {"images": ["a.jpg"]}, wrong | {"weight": 0}, again, right]},
        {"messages": [again], "chosen": right, "rejected": wrong, "images": [{"bytes": None, "path": "a.jpg"}]},
    ]
    assert read(lines(folder, *records)) == [(("image_text", "Sure?", "a.jpg"), ("text", "A hen."))] * 2


def test_a_tag_that_a_sentence_speaks_of_stays_text(folder):
    text = "How do the <video> and <image> elements differ?"
    assert read(lines(folder, row(text, "", "p"), row(text, "a.jpg", "p"))) == [
        (("text", text), ("text", "p")),
        (("image_text", text, "a.jpg"), ("text", "p")),
    ]


@pytest.mark.parametrize(
    "mark",
    [
        *("<|vision_start|><|video_pad|><|vision_end|>", "<|video|>", "<VIDEO>", "<Image>", "<video 1>", "<|AUDIO|>"),
        *("<|begin_of_image|><|image|><|end_of_image|>", "<Img><ImageHere></Img>", "<img><IMG_CONTEXT></img>"),
        *("<image_placeholder>", "<speech>", "<fake_token_around_image><image>", "<|media_pad|>"),
    ],
)
def test_any_models_mark_that_is_not_understood_is_a_bad_row(folder, mark):
    texts = (f"{mark}What is it?", f"{mark}\nWhat is it?", f"What is it? {mark}", f"Describe it\n{mark}")
    records = [row(text, image, "p") for text in texts for image in ("", "a.jpg")]
    found = distill.check(lines(folder, row("q", "", "p"), *records), progress=False)
    assert (found["pairs"]["usable"], found["reasons"]) == (1, {"bad_row": 8})
    assert all("which is not understood" in problem["detail"] for problem in found["problems"])


@pytest.mark.parametrize(
    "text",
    [
        *("Run docker pull <image_name>", "Is <img> an empty element?", "<television> is on", "<b>Sound</b> of music"),
        *('<img src="a.png"> does not load', "<ENT> and <|vision_start|> are tokens", "a < image > b"),
        "<image_description>A hen on straw.</image_description>",
    ],
)
def test_other_tags_stay_text(folder, text):
    assert read(lines(folder, row(text, "", "p"))) == [(("text", text), ("text", "p"))]


def test_ms_swifts_forms(folder):
    new = {"messages": chat("a hen"), "positive_messages": [chat("<image>"), chat("A hen.")]}
    new |= {"positive_images": [["a.jpg"], []], "negative_messages": [chat("<image>")], "negative_images": [["b.jpg"]]}
    assert [pos for _, pos in read(lines(folder, new))] == [("image", "a.jpg"), ("text", "A hen.")]
    plain = {"query": "a hen", "response": "<image>", "images": ["a.jpg"]}
    assert read(lines(folder, plain), "qry=query,pos_text=response,pos_image_path=images") == [
        (("text", "a hen"), ("image", "a.jpg"))
    ]
    with pytest.raises(UsageError, match=r"marks 1 image.*pos_image_path="):
        read(lines(folder, plain), "qry=query,pos_text=response")
    for columns in ("qry=query,pos_image_path=images", "qry=query,pos_text=response,pos_image_path=images"):
        with pytest.raises(UsageError, match="also holds those of rejected_response"):
            read(lines(folder, plain | {"rejected_response": ["<image>"], "images": AB}), columns)


def test_an_answer_that_is_labelled_false_gives_no_pair_and_a_class_number_is_no_such_label(folder, caplog):
    records = [{"messages": chat("Which?", f"Answer {label}."), "label": label} for label in (True, False)]
    for path in (lines(folder, *records), parquet(folder / "t.parquet", records)):
        assert read(path) == read(path, kept=["label"]) == [(("text", "Which?"), ("text", "Answer True."))]
    assert "labelled false is no positive. By the column label, 1 row(s)" in caplog.text
    numbered = lines(folder, *(record | {"label": int(record["label"])} for record in records))
    assert (len(read(numbered)), len(read(numbered, "label="))) == (1, 2)
    table = saved(folder / "t.csv", "qry,pos_text,Label\nq,right,TRUE\nq,wrong,FALSE\nq,class,0\n")
    assert [pos[1] for _, pos in read(table)] == ["right", "class"]
    assert len(read(table, "qry=qry,pos_text=Label")) == len(read(table, kept=["label"])) == 3
    assert len(read(saved(table, "qry,pos_text,kto_tag\nq,right,1\nq,wrong,0\n"))) == 1
    assert len(read(saved(table, "qry,pos_text,ok\nq,right,1\nq,wrong,0\n"), "label=ok")) == 1


def test_a_column_of_verdicts_gives_a_pair_only_where_it_clearly_says_true(folder, caplog):
    table = saved(folder / "t.csv", "qry,pos_text,label\nq,a,Yes\nq,b,no\nq,c,1.0\nq,d,rejected\nq,e,\n")
    first, second, *unclear = (pos for _, pos in read(table, "label=label"))
    assert (first, second) == (("text", "a"), ("text", "c"))
    assert ["label must be true or false" in fault for fault in unclear] == [True, True]
    assert len(read(table)) == 5  # here it may be the answer
    assert "Rows whose label is no are read" in caplog.text


@pytest.mark.parametrize(
    "write", [lambda folder, records: lines(folder, *records), lambda f, r: parquet(f / "t.parquet", r)]
)
def test_an_unused_column_of_images_gets_its_own_message_and_mmebs_negatives_none(folder, caplog, write):
    record = {
        "q_img": "a.jpg",
        "thumbs": [{"path": "a.jpg"}],
        "q_text": "in red",
        "to": "b.jpg",
        "neg_text": "x",
        "neg_image_path": "c.jpg",
        "sku": "7",
    }
    opened(write(folder, [record]), "qry=q_text,pos_image_path=to")
    assert [message.split(". If")[0] for message in caplog.messages] == [
        "The column q_img holds images, and is not used",
        "The column thumbs holds images, and is not used",
        "These columns are not used: sku.",
    ]


def test_a_folder_of_frames_is_a_clip_of_eight_in_natural_order(folder):
    pictures(folder, *(f"long/f{n}.jpeg" for n in range(1, 24)), "short/f10.png", "short/f9.png", "short/._f9.png")
    (folder / "none").mkdir()
    turns = [{"from": "human", "value": "<video>\nWhat happens?"}, {"from": "gpt", "value": "It rains."}]
    table = lines(folder, *({"id": 1, "video": name, "conversations": turns} for name in ("long", "short", "none")))
    frames = tuple(f"long/f{n}.jpeg" for n in (1, 4, 7, 10, 13, 16, 19, 23))
    assert [query for query, _ in read(table)][:2] == [
        ("clip", "What happens?", frames),
        ("clip", "What happens?", ("short/f9.png", "short/f10.png")),
    ]
    assert read(table, "qry_image_path=video") == read(table)
    assert read(table, "qry=conversations,pos_image_path=video")[0] == (("text", "It rains."), ("clip", frames))
    found = distill.check(table, progress=False)
    assert (found["reasons"], found["images"]["videos_with_further_frames"]) == ({"missing_image": 1}, 1)
    listed = [f"long/f{n}.jpeg" for n in range(1, 24)]
    assert read(lines(folder, {"video": listed, "conversations": turns}))[0][0][2] == frames
    assert (
        read(lines(folder, row("<video>", listed, "p"), row("", "long/", "p")))
        == [(("clip", frames), ("text", "p"))] * 2
    )
