"""A config file under the flags."""

import distill


def test_a_named_teacher_replaces_the_files_table_and_says_what_is_not_used(tmp_path, caplog):
    file = tmp_path / "run.toml"
    file.write_text('source = "pairs.csv"\nout = "run"\n[teacher]\nmodel = "mine"\n[teacher.sampling]\ntop_k = 3\n')
    assert distill.Config.load(file, teacher={"ask": "units"}).teacher["model"] == "mine"
    assert distill.Config.load(file).teacher["model"] == "mine" and not caplog.text
    assert distill.Config.load(file, teacher="smolvlm").teacher == "smolvlm"
    assert "are not used: model, sampling." in caplog.text
