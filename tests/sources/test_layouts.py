"""The field's data sets and trainers' files, in their own shapes: each gives its right pairs, or says why not."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import chat, picture, pictures, row, shard_rows, write_lines

import distill
from distill import UsageError
from distill.sources.inputs import sides_of
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs
from distill.sources.retrieval_tasks import read_tasks


@pytest.fixture
def folder(tmp_path):
    return pictures(tmp_path / "data", "a.jpg", "b.jpg", "c.jpg")


def opened(path, columns="", images=None, **options):
    named = dict(each.split("=") for each in columns.split(",") if each)
    return open_source(str(path), None, options.pop("split", None), images, named, **{"purpose": "training"} | options)


def read(path, columns="", **options):
    """Each side as its kind, text and images, or as its fault."""

    def shown(side):
        return side.fault.detail if side.fault else tuple(filter(None, (side.kind, side.text, side.image_path)))

    return [tuple(map(shown, sides_of(pair))) for pair in read_pairs(opened(path, columns, **options), None, 0)]


def lines(folder, *records):
    return write_lines(folder / "t.jsonl", records)


def parquet(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path)
    return path


def saved(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value, indent=1))
    return path


def task(path, columns="", limit=None, **options):
    (found,) = read_tasks(opened(path, columns, purpose="evaluation", **options), limit, 0, lambda item: item)
    return found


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


@pytest.mark.parametrize(
    "write", [lambda folder, records: lines(folder, *records), lambda f, r: parquet(f / "t.parquet", r)]
)
def test_an_unused_column_of_images_gets_its_own_message_and_mmebs_negatives_none(folder, caplog, write):
    record = {
        "q_img": "a.jpg",
        "q_text": "in red",
        "to": "b.jpg",
        "neg_text": "x",
        "neg_image_path": "c.jpg",
        "sku": "7",
    }
    opened(write(folder, [record]), "qry=q_text,pos_image_path=to")
    assert [message.split(". If")[0] for message in caplog.messages] == [
        "The column q_img holds images, and is not used",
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


def test_pages_without_a_query_are_candidates(folder):
    records = [{"query": query, "image": name} for query, name in zip(("one", None, ""), (*AB, "c.jpg"), strict=True)]
    found = task(lines(folder, *records), "qry=query,pos_image_path=image")
    assert (len(found.queries), len(found.candidates), found.unreadable) == (1, 3, 0)


def test_colpali_visrag_and_vidore_are_known_by_their_columns(tmp_path):
    page = {"query": "Which year?", "image": {"bytes": picture(0), "path": None}, "source": "arxiv"}
    colpali = parquet(tmp_path / "c.parquet", [page | {"image_filename": "x.jpg", "answer": "D"}])
    assert read(colpali) == [(("question", "Which year?", "c.parquet#0/image"), ("label", "D"))]
    to_page = [(("text", "Which year?"), ("page", "c.parquet#0/image"))]
    assert read(colpali, purpose="evaluation") == read(colpali, "qry=query,pos_image_path=image") == to_page
    assert read(parquet(colpali, [page])) == to_page and read(colpali, pos_kind="image")[0][1][0] == "image"


def test_m_beir_takes_its_candidates_from_its_pool(tmp_path, run, out):
    pictures(tmp_path, "mbeir_images/a.jpg", "mbeir_images/b.jpg")
    query = {"qid": "9:1", "query_txt": "in red", "query_img_path": "mbeir_images/a.jpg", "neg_cand_list": ["9:3"]}
    records = [
        query | {"pos_cand_list": ["9:1", "9:2"], "task_id": 7},
        query | {"pos_cand_list": ["9:9"], "task_id": 8},
    ]
    pool = [{"did": f"9:{n}", "txt": f"Text {n}." if n > 1 else None, "img_path": None} for n in (1, 2, 3)]
    pool[0]["img_path"] = "mbeir_images/b.jpg"
    source, corpus = (saved(tmp_path / name, "") for name in ("query/train/q.jsonl", "cand_pool/local/p.jsonl"))
    write_lines(source, records), write_lines(corpus, pool)
    asked = ("in red", "mbeir_images/a.jpg")
    assert read(source, corpus=corpus) == [
        (("change", *asked), ("image", "mbeir_images/b.jpg")),
        (("change", *asked), ("text", "Text 2.")),
        (("image_text", *asked), "the corpus has no candidate with the id '9:9'"),
    ]
    found = task(source, corpus=corpus)
    assert (len(found.candidates), found.right, found.unreadable) == (3, [[0, 1]], 0)
    for columns in ("", "qry=query_txt,pos_text=pos_cand_list"):
        with pytest.raises(UsageError, match="--corpus"):
            read(source, columns)
    run(source=source, corpus=corpus, keep_columns=["qid"])
    write_lines(corpus, [*pool, {"did": "9:9", "txt": "Found."}])
    assert distill.run(distill.Config(out=out), progress=False)["pairs"]["written"] == 3
    assert [(each["pos_text"], each["qid"]) for each in shard_rows(out)][1:] == [("Text 2.", "9:1"), ("Found.", "9:1")]


@pytest.fixture
def beir(tmp_path):
    root = saved(tmp_path / "beir/qrels/train.tsv", "query-id\tcorpus-id\tscore\n1\td1\t1\n").parents[1]
    saved(root / "qrels/test.tsv", "query-id\tcorpus-id\tscore\n2\td2\t1\n2\td3\t2\n2\td1\t0\n3\td4\t1\n")
    write_lines(root / "corpus.jsonl", [{"_id": f"d{n}", "title": f"T{n}", "text": f"Body {n}."} for n in range(1, 7)])
    write_lines(root / "queries.jsonl", [{"_id": str(n), "text": f"query {n}", "metadata": {}} for n in range(1, 5)])
    return root


def test_beir_is_joined_by_its_qrels_and_an_evaluation_ranks_the_whole_corpus_with_graded_gains(beir, cli):
    flags = {"corpus": beir / "corpus.jsonl", "qrels": beir / "qrels/train.tsv"}
    assert read(beir) == read(beir / "queries.jsonl", **flags) == [(("text", "query 1"), ("text", "T1 Body 1."))]
    assert [pos[1][:2] for _, pos in read(beir, split="test")] == ["T2", "T3", "T4"]
    found = task(beir)
    assert (len(found.candidates), found.right, found.gains) == (6, [[0, 1], [2]], [[1, 2], [1]])
    sampled = task(beir, limit=2)
    assert len(sampled.candidates) == 6 and [1, 2] in sampled.gains
    done = cli("check", beir / "queries.jsonl", "--corpus", flags["corpus"], "--qrels", beir / "qrels", "--json")
    assert json.loads(done.stdout)["pairs"]["usable"] == 1


@pytest.mark.parametrize(
    "text",
    ["1 0 d2 1\n1 0 d3 0\n", "1\td2\t1\n", "Judgements\nQuery ID;Doc ID;Score\n\n1;d2;1.0\n", "qid,docid\n1,d2\n"],
)
def test_qrels_as_people_save_them(beir, text):
    flags = {"corpus": beir / "corpus.jsonl", "qrels": saved(beir / "q.txt", text)}
    assert read(beir / "queries.jsonl", **flags) == [(("text", "query 1"), ("text", "T2 Body 2."))]


def test_a_corpus_or_qrels_that_could_be_misread_are_refused(beir, caplog):
    def refused(match, columns="", **changes):
        with pytest.raises(UsageError, match=match):
            read(
                beir / "queries.jsonl", columns, **{"corpus": beir / "corpus.jsonl", "qrels": beir / "qrels"} | changes
            )

    refused("give --corpus", corpus=None)
    refused("--corpus takes a file or a folder", corpus=beir / "none.jsonl")
    refused("neither pos_text nor pos_image_path", "qry=text", qrels=None)
    refused("line 2: could not convert", qrels=saved(beir / "q.csv", "qid,docid,score\n1,d1,high\n"))
    refused("qrels_score=COLUMN", qrels=(rated := saved(beir / "q.csv", "qid,docid,stars\n1,d1,0\n1,d2,3\n")))
    assert [pos[1] for _, pos in read(beir, "qrels_score=stars", qrels=rated)] == ["T2 Body 2."]
    refused("as a TREC run", qrels=saved(beir / "q.txt", "1 Q0 d1 1 9.5 bm25\n"))
    refused("mixes the splits test, train", qrels=saved(rated, "qid,docid,score,split\n1,d1,1,train\n2,d2,1,test\n"))
    read(beir, corpus=saved(beir / "c.csv", "id,text,photo\nd1,x,a.jpg\n"))
    assert "photo of the corpus holds images, and is not used" in caplog.text
    refused("'d1' is that of another candidate", corpus=saved(beir / "c.csv", "id,text\nd1,x\nd1,y\n"))
    refused("--columns corpus_id=COLUMN", corpus=(own := saved(beir / "c.csv", "sku,about\nd1,x\n")))
    assert read(beir, "corpus_id=sku,corpus_text=about", corpus=own)[0][1] == ("text", "x")
    found = read(lines(beir, row("q", "", "d9"), row("q", "", "d2")), corpus=beir / "corpus.jsonl")
    assert [pos for _, pos in found] == ["the corpus has no candidate with the id 'd9'", ("text", "T2 Body 2.")]


def test_vidores_beir_form_holds_its_pages_in_the_corpus(tmp_path):
    name, root = "test-00000-of-00001.parquet", tmp_path / "vidore"
    parquet(root / "corpus" / name, [{"corpus-id": n, "image": {"bytes": picture(n), "path": None}} for n in range(4)])
    parquet(root / "queries" / name, [{"query-id": n, "query": f"query {n}"} for n in range(2)])
    parquet(root / "qrels" / name, [{"query-id": n, "corpus-id": n + 2, "score": 1.0} for n in range(2)])
    flags = {"corpus": root / "corpus" / name, "qrels": root / "qrels" / name}
    expected = [(("text", f"query {n}"), ("page", f"corpus/{name}#{n + 2}/image")) for n in range(2)]
    assert read(root) == read(root / "queries" / name, **flags) == expected
    assert len(task(root).candidates) == 4 and distill.check(root, progress=False)["pairs"]["usable"] == 2


def test_cirr_fashioniq_and_circo_name_their_images_by_id(tmp_path):
    pictures(tmp_path, *(f"img_raw/train/3/{name}.png" for name in "xyz"), "images/B01.jpg", "images/B02.png")
    cirr = [{"pairid": 1, "reference": "x", "target_hard": "y", "caption": "two dogs", "img_set": {"id": 1}}]
    ids = saved(tmp_path / "image_splits/split.rc2.train.json", {name: f"./train/3/{name}.png" for name in "xyz"})
    flags = {"corpus": ids, "images": tmp_path / "img_raw"}
    cirr = saved(tmp_path / "captions/cap.rc2.train.json", cirr)
    expected = [(("change", "two dogs", "train/3/x.png"), ("image", "train/3/y.png"))]
    assert (
        read(cirr, **flags)
        == read(cirr, "qry=caption,qry_image_path=reference,pos_id=target_hard", **flags)
        == expected
    )
    assert len(task(cirr, **flags).candidates) == 3

    fashion = saved(tmp_path / "cap.json", [{"candidate": "B01", "target": "B02", "captions": ["is red", "is long"]}])
    expected = [(("change", text, "B01.jpg"), ("image", "B02.png")) for text in ("is red", "is long")]
    assert read(fashion) == read(fashion, "qry=captions,qry_image_path=candidate,pos_image_path=target") == expected
    assert len(task(fashion, corpus=saved(tmp_path / "split.json", ["B01", "B02"])).candidates) == 2

    coco = pictures(tmp_path / "unlabeled2017", *(f"{n:012d}.jpg" for n in (7, 81, 82, 99)))
    circo = [{"reference_img_id": 7, "relative_caption": "at dusk", "target_img_id": 81, "gt_img_ids": [81, 82]}]
    circo = saved(tmp_path / "annotations/val.json", circo)
    assert read(circo, images=coco) == [
        (("change", "at dusk", "000000000007.jpg"), ("image", f"0000000000{n}.jpg")) for n in (81, 82)
    ]
    assert (len((found := task(circo, corpus=coco)).candidates), found.right) == (4, [[0, 1]])
    with pytest.raises(UsageError, match="neither pos_text nor pos_image_path"):
        read(saved(circo, [{"reference_img_id": 7, "relative_caption": "at dusk"}]), images=coco)


@pytest.mark.parametrize("output", ["files", "parquet"])
def test_img2datasets_folders_give_a_pair_for_each_download_that_succeeded(tmp_path, output):
    for part in ("00000", "00001"):
        records = [{"caption": f"Caption {n}.", "key": f"{part}000{n}", "status": "success"} for n in range(3)]
        for record in records[:2]:
            record |= {"jpg": picture(record["key"])} if output == "parquet" else {}
            for name in ("txt", "json") if output == "files" else ():
                saved(pictures(tmp_path / part, record["key"] + ".jpg") / f"{record['key']}.{name}", "{}")
        parquet(tmp_path / f"{part}.parquet", [*records[:2], records[2] | {"status": "failed_to_download"}])
        saved(tmp_path / f"{part}_stats.json", {"count": 3})
    assert distill.check(tmp_path, progress=False)["pairs"] == {"read": 4, "usable": 4, "dropped": 0}
    path = "00001/000010001.jpg" if output == "files" else "00001.parquet#1/jpg"
    assert read(tmp_path)[-1] == read(tmp_path, "qry=caption,pos_image_path=image")[-1][::-1]
    assert read(tmp_path)[-1] == (("image", path), ("text", "Caption 1."))
