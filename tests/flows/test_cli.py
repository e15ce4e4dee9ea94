import json
import subprocess
import sys
import urllib.request
from importlib.metadata import version

import pytest
from distill.flows.demo import demo_config
from json_schemas import FILES
from samples import ROOT, read_lines, row, shard_rows, target, write_lines
from standins.server import error

from distill.core.kinds import RETRIEVAL_KINDS
from distill.sources.marks import without_placeholder
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs
from distill.sources.texts import kind_of


def test_a_run_is_a_flow_on_the_users_prefect_server_and_flags_override_the_file(
    cli, teacher, source, tmp_path, prefect_url
):
    (tmp_path / "run.toml").write_text(f'source = "{source}"\nlimit = 2\nschema = "k3"\n[build]\nseed = 4\n')
    flags = ["--config", "run.toml", "--out", "deep/my-flow", "--endpoint", teacher.url, "--limit", 3]
    done = cli("run", *flags, "--variants", "mixed-boundary", PREFECT_API_URL=prefect_url)
    assert "3 read, 3 written" in done.stdout
    assert "usable 100.0%" in done.stderr and "tok/s" in done.stderr
    assert len(shard_rows(tmp_path / "deep/my-flow", "mixed-boundary")[0]["qry_order"]) == 3
    assert json.loads((tmp_path / "deep/my-flow/build.json").read_text())["options"]["seed"] == 4
    query = json.dumps({"flow_runs": {"name": {"any_": ["my-flow"]}}}).encode()
    request = urllib.request.Request(f"{prefect_url}/flow_runs/filter", query, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        assert [each["state_type"] for each in json.load(response)] == ["COMPLETED"]


def test_exit_1_is_too_little_usable_and_exit_3_is_the_teacher(cli, teacher, source, prefect_url):
    teacher.script = lambda call: error(400) if "caption 0" in call.text else None
    command = ["run", source, "--out", "run", "--endpoint", teacher.url]
    assert "83.3% of the pairs" in cli(*command, status=1, PREFECT_API_URL=prefect_url).stderr
    teacher.stop()
    said = cli(*command, "--retry-failed", "--outage-wait", 0.2, status=3, PREFECT_API_URL=prefect_url).stderr
    assert "connection refused" in said.splitlines()[-1] and "to resume" in said.splitlines()[-1]


def test_a_prefect_server_that_is_down_is_named(cli, teacher, source):
    teacher.stop()
    settings = {"PREFECT_API_URL": f"{teacher.url}/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}
    assert "Prefect at" in cli("run", source, "--out", "run", "--endpoint", teacher.url, status=2, **settings).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere --out o --endpoint http://127.0.0.1:9", "No such source"),
        ("run mmeb --out o", "Name a teacher"),
        ("run mmeb --out o --teacher glm-4.1v-thinking", "needs a server"),
        ("run mmeb --out o --endpoint localhost:8000", "is not a URL"),
        ("run mmeb --out o --endpoint http://127.0.0.1:9 --limit 0", "limit: Input should be greater"),
        ("run mmeb --out o --endpoint http://127.0.0.1:9 --schema k4", "No schema 'k4'"),
        ("run mmeb --out o --endpoint http://127.0.0.1:9 --partition 2/2", "counts from 0"),
        ("run mmeb --out o --endpoint http://127.0.0.1:9 --ray local --partition 0/2", "its own partitions"),
        ("run mmeb --out o --serve --teacher smolvlm --vllm-args=--api_key=abc", "no secret"),
        ("run mmeb --out o --endpoint http://127.0.0.1:9 --columns caption", "FIELD=COLUMN"),
        ("preview mmeb --out o --endpoint http://127.0.0.1:9 --limit 0", "at least 1"),
        ("build mmeb", "not a run folder"),
        ("export mmeb --to x.json", "has no shards"),
    ],
)
def test_a_wrong_argument_gets_one_line_before_anything_starts(cli, source, tmp_path, arguments, message):
    done = cli(*arguments.split(), status=2)
    (line,) = done.stderr.splitlines()
    assert message in line and not done.stdout and not (tmp_path / "o").exists()


def test_build_export_import_and_validate_work_together_without_prefect(cli, run, out, tmp_path):
    def call(*arguments, **options):
        done = cli(*arguments, PYTHONPROFILEIMPORTTIME="1", **options)
        assert "| typer" in done.stderr and not any(f" {name}" in done.stderr for name in ("prefect", "torch"))
        return done

    run()
    assert "only the four variants" in call("build", out, "--seed", 2).stderr
    assert "6 records" in call("export", out, "--to", "data/x.json", "--block-size", 2).stdout
    assert "6 written" in call("import", "data/x.json", "--out", "again").stdout
    assert "4 variant(s) of 6 rows passed" in call("validate", "again").stdout
    write_lines(tmp_path / "g.jsonl", [{"text": target()}, {"text": target(summary="[]")}])
    report = json.loads(
        call("validate", "g.jsonl", "--json", "--problems", "p.jsonl", "--min-usable", 0.6, status=1).stdout
    )
    assert [report[name] for name in ("total", "well_formed", "usable", "reasons")] == [2, 2, 1, {"empty": 1}]
    assert read_lines(tmp_path / "p.jsonl")[0]["index"] == 1
    assert "--reasoning-parser glm45" in call("serve", "--teacher", "glm-4.1v-thinking", "--print").stdout
    assert "validate" in call("--help").stdout


def test_a_mistyped_tokenizer_leaves_no_folder(cli, source, teacher, out):
    said = cli("run", source, "--out", out, "--endpoint", teacher.url, "--tokenizer", "./nope", status=2).stderr
    assert "No tokenizer folder" in said and not out.exists()


def test_a_terminal_that_cannot_spell_a_name_still_gets_the_result(cli, tmp_path):
    write_lines(tmp_path / "pairs.jsonl", [row("a cat", "猫.jpg", "cat"), row("a dog", "", "dog")])
    assert r"\u732b.jpg" in cli("check", "pairs.jsonl", status=1, PYTHONIOENCODING="ascii").stdout


def test_the_library_loads_no_heavy_dependency():
    code = "import distill, sys; distill.run; print({'torch', 'transformers', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_demos_pairs_cover_every_kind_of_retrieval(out):
    kinds = set()
    for pair in read_pairs(open_source(demo_config(out).source, None, "original", None), None, 0):
        for role, (text, image) in (("qry", pair.fields[1:3]), ("pos", pair.fields[3:5])):
            kinds.add(kind_of(pair.subset, role, without_placeholder(text, bool(image)), bool(image)))
    assert kinds == set(RETRIEVAL_KINDS)


@pytest.mark.parametrize("name", FILES)
def test_the_json_schemas_are_current(name):
    """To renew them: python tests/json_schemas.py"""
    assert json.loads((ROOT / "schemas" / name).read_text()) == FILES[name]


def test_the_version_is_printed_and_the_help_groups_commands_by_task(cli):
    assert cli("--version").stdout == f"evialign-distill {version('evialign-distill')}\n"
    said = cli("--help").stdout
    assert "<bool>" not in said + cli("run", "--help").stdout
    places = [said.index(word) for word in ("Make targets", " status ", "Find false evidence", " verify ", " study ")]
    assert places == sorted(places)
