"""Data sets by name, through the hub's real client and a stand-in for the hub."""

import json
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from samples import all_kinds, contents, evaluation_set, picture, snapshot

COMMIT = "c" * 40


@pytest.fixture
def hub(tmp_path, cli):
    repos, fetched = {}, set()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            repo = next((name for name in repos if f"/datasets/{name}/" in f"{path}/"), None)
            files, name = repos.get(repo, {}), path.partition(f"/resolve/{COMMIT}/")[2]
            if name:
                fetched.add(name)
                body = files[name]
            elif "/tree/" in path and repo:
                entries = [{"type": "file", "path": n, "size": len(d), "oid": oid(d)} for n, d in files.items()]
                body = json.dumps(entries).encode()
            else:
                body = json.dumps({"id": repo, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}).encode()
            if "/gated/" in path:
                self.send_response(403)
                self.send_header("X-Error-Code", "GatedRepo")
                return self.end_headers()
            self.send_response(200 if repo else 404)
            headers = {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": oid(body)}
            for header in (headers | ({} if repo else {"X-Error-Code": "RepoNotFound"})).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    def oid(data):
        return sha256(data).hexdigest()[:40]

    def check(*arguments, status=0, offline="0"):
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": offline}
        settings |= {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache/hub")}
        done = cli("check", *arguments, "--json", status=status, **settings)
        return json.loads(done.stdout) if done.stdout else done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(repos=repos, fetched=fetched, check=check)
        server.shutdown()


def test_only_the_chosen_subsets_and_split_are_fetched_and_the_cache_serves_offline(hub, tmp_path):
    for split in ("original", "train"):
        snapshot(tmp_path / "repo", all_kinds(), zipped=True, split=split)
    hub.repos["TIGER-Lab/MMEB-train"] = contents(tmp_path / "repo")
    assert "Did you mean WebQA?" in hub.check("TIGER-Lab/MMEB-train", "--subsets", "WebAQ", status=2)
    online = hub.check("TIGER-Lab/MMEB-train", "--subsets", "cirr")
    assert online["pairs"] == {"read": 1, "usable": 1, "dropped": 0}
    assert hub.fetched == {"CIRR/original-00000-of-00001.parquet", "images_zip/CIRR.zip"}
    assert hub.check("TIGER-Lab/MMEB-train", "--subsets", "cirr", offline="1") == online
    assert hub.check(tmp_path / "cache/hub/datasets--TIGER-Lab--MMEB-train") == online
    assert "its cache lacks a part" in hub.check("TIGER-Lab/MMEB-train", offline="1", status=2)


def test_the_instruct_variant_takes_its_images_from_mmeb_eval(hub, tmp_path):
    hub.repos["TIGER-Lab/MMEB-eval"] = contents(evaluation_set(tmp_path / "plain"))
    instruct = contents(evaluation_set(tmp_path / "instruct", instruct=True))
    hub.repos["ziyjiang/MMEB_Test_Instruct"] = {name: data for name, data in instruct.items() if name != "images.zip"}
    assert hub.check("ziyjiang/MMEB_Test_Instruct")["pairs"] == {"read": 6, "usable": 6, "dropped": 0}


def test_anyones_table_comes_with_its_loose_images(hub):
    table = b"caption,file\na cat,photos/1.jpg\n"
    hub.repos["someone/pets"] = {"train.csv": table, "test.csv": table, "photos/1.jpg": picture(1), "README.md": b"x"}
    assert hub.check("someone/pets", "--columns", "qry=caption,pos_image_path=file")["pairs"]["usable"] == 1
    assert hub.fetched == {"train.csv", "photos/1.jpg"}
    assert "neither here nor on the hub" in hub.check("someone/else", status=2)


def test_a_gated_data_set_is_not_called_missing(hub):
    assert "is gated. Accept its terms" in hub.check("gated/pairs", status=2)
