"""Published data sets in their own shapes, and candidates that are named by id."""

import json

import pytest
from samples import picture, pictures, row, shard_rows, write_lines
from sources_read import lines, parquet, read, saved, task

import distill
from distill import UsageError


def test_pages_without_a_query_are_candidates(tmp_path):
    folder = pictures(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    records = [
        {"query": query, "image": name}
        for query, name in zip(("one", None, ""), ("a.jpg", "b.jpg", "c.jpg"), strict=True)
    ]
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
    ["1 0 d2 1\n1 0 d3 0\n", "1\td2\t1\n", "Judgements\nQuery ID;Doc ID;Score\n\n1.0;d2;1.0\n", "qid,docid\n1,d2\n"],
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
    refused("line 2: the score must be a number", qrels=saved(beir / "q.csv", "qid,docid,score\n1,d1,high\n"))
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


def test_an_id_that_fits_two_files_is_a_bad_row_and_a_miss(tmp_path):
    pictures(tmp_path, "a.jpg", "a.png", "b.webp", "c.gif")
    source = lines(tmp_path, *({"qry": f"Find {name}.", "pos_image_path": name} for name in "aabc"))
    _, unclear, *others = (positive for _, positive in read(source))
    assert unclear == "a could be a.jpg or a.png; give its suffix"
    assert others == [("image", "b.webp"), ("image", "c.gif")]
    assert (len((found := task(source)).queries), found.unreadable) == (2, 1)
    assert read(source, "qry_image_path=pos_image_path,pos_text=qry")[0] == (unclear, unclear)
    assert read(lines(tmp_path, *[{"qry": "Find a.", "pos_image_path": "a"}] * 9))[0][1] == unclear  # none is missing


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
