"""Random sequences of commands, failing ones among them, against the rules that a build must keep."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import seed as with_seed
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from samples import contents, read_lines, row, shard_rows, write_lines
from standins.judge import claim_of, says
from standins.labeller import label_sample
from standins.server import error, evidence_for

import distill
from distill import DistillError
from distill.preview.stage import preview

FAULTS = {"backoff_s": 0.002, "control_inputs": 0}
ROWS = [row(f"question {n}.", "", f"answer {n % 7}.", subset="AB"[n % 2]) for n in range(8)]
EDIT = "my own words"

after = st.none() | st.sampled_from([0, 1, 4])  # so many answers, and then a refusal
options = st.fixed_dictionaries(
    {},
    optional={
        "seed": st.integers(0, 2),
        "max_rung": st.sampled_from([0, 5]),
        "min_support": st.sampled_from([0, 0.2, 0.5]),
    },
)
checks = st.fixed_dictionaries({}, optional={"skip": st.sampled_from([[], ["refusal"]])})
asking = st.fixed_dictionaries(
    {},
    optional={
        "limit": st.sampled_from([4, 6]),
        "subsets": st.sampled_from([["A"], ["B"]]),
        "retry_failed": st.just(True),
        "checks": checks,
        "build": options,
    },
)


def teacher_script(call):
    """Some replies are refused, and some doubted. Which, depends on the request alone."""
    if "question 5" in call.text or call.key[0] in "01":
        return evidence_for(call, detail="I cannot help with that.") if call.opening else "I cannot help with that."
    return evidence_for(call, detail=f"a doubtful rim {call.key[:6]}") if call.key[0] in "234" else None


def judge_script(call):
    return says({"strict": 0.1, "mild": 0.3}[call.body["model"]] if "doubtful" in claim_of(call) else 0.9)


def failing(server, script, answers):
    start = len(server.calls)
    server.script = lambda call: (
        error(401) if answers is not None and len(server.calls) > start + answers else script(call)
    )


class Commands(RuleBasedStateMachine):
    def __init__(self, teacher, judge, home):
        super().__init__()
        self.teacher, self.judge, self.home = teacher, judge, Path(tempfile.mkdtemp(dir=home))
        self.out, self.source = self.home / "run", write_lines(self.home / "pairs.jsonl", ROWS)
        self.expected = None
        """What the next build must write. None after a command that may change it."""
        self.edited, self.excluded = {}, set()

    def config(self, verify=False, **flags):
        judge = {"verify": True, "judge": {"endpoints": [self.judge.url], "concurrency": 1}} if verify else {}
        shared = {"source": self.source, "out": self.out, "endpoints": [self.teacher.url], "concurrency": 1}
        return distill.Config.load(**shared | {"faults": FAULTS} | judge | flags)

    def next_build(self, folder=None):
        """It goes elsewhere, and so changes nothing itself."""
        shutil.rmtree(to := self.home / "next", ignore_errors=True)
        try:
            summary = distill.build(folder or self.out, out=to, progress=False)
        except DistillError as refusal:
            assert "--min-support needs scores" in str(refusal)
            return "refused", None
        return (shard_rows(to), shard_rows(to, "mixed-boundary")), summary

    def replies(self):
        return sum(path.stat().st_size for path in self.out.glob("replies/*"))

    @initialize(flags=asking, verify=st.booleans())
    def begin(self, flags, verify):
        self.teacher.model, self.judge.model = "first", "strict"
        self.teacher.script, self.judge.script = teacher_script, judge_script
        distill.run(self.config(verify, **flags | {"build": {}}), progress=False)

    @rule(flags=asking, model=st.sampled_from(["first", "first", "second"]), answers=after, builds=st.booleans())
    def run(self, flags, model, answers, builds):
        self.teacher.model, stored = model, self.replies()
        failing(self.teacher, teacher_script, answers)
        try:
            distill.ask(self.config(**flags), progress=False)
        except DistillError:
            self.expected = self.expected if self.replies() == stored else None
            return
        self.expected = None
        if builds:
            self.build({}, {}, ())

    @precondition(lambda self: distill.status(self.out)["state"] == "done")
    @rule(model=st.sampled_from(["strict", "mild"]), answers=after, flags=options)
    def run_verify(self, model, answers, flags):
        self.judge.model = model
        self.teacher.model = json.loads((self.out / "manifest.json").read_text())["teacher"]["model"]
        failing(self.teacher, teacher_script, answers)
        failing(self.judge, judge_script, answers and 12 * answers)
        with suppress(DistillError):
            distill.ask(self.config(True, source=None, build=flags), progress=False)
            self.expected = None

    @rule(model=st.sampled_from(["strict", "mild"]), limit=st.sampled_from([None, 2]), answers=after)
    def verify(self, model, limit, answers):
        self.judge.model, (_, before) = model, self.next_build()
        failing(self.judge, judge_script, answers)
        with suppress(DistillError):
            distill.verify(
                self.out, endpoints=[self.judge.url], limit=limit, concurrency=1, faults=FAULTS, progress=False
            )
            if not before or before.get("support", {}).get("unscored_pairs"):  # the threshold was waiting for scores
                self.expected = None

    @rule(flags=asking, verify=st.booleans(), answers=after)
    def preview(self, flags, verify, answers):
        failing(self.teacher, teacher_script, answers)
        self.judge.script = judge_script
        with suppress(DistillError):
            preview(self.config(verify, **flags), 3, visible=False)

    @rule(sample=st.sampled_from([3, 40]))
    def label(self, sample):
        with suppress(DistillError):
            label_sample(self.out, sample=sample)

    @rule()
    def look(self):
        with suppress(DistillError):
            distill.validate(self.out)
            distill.write_review(self.out, progress=False)
            distill.export(self.out, self.out / "manifest.json")

    @rule(flags=options, checks=checks, seeds=st.sampled_from([(), (), [1], [2], "none"]))
    def build(self, flags, checks, seeds):
        self.builds(flags, checks, seeds)

    def builds(self, flags, checks, seeds, **more):
        before = contents(self.out / "shards")
        try:
            summary = distill.build(self.out, checks=checks, seeds=seeds, progress=False, **flags, **more)
        except DistillError:
            assert contents(self.out / "shards") == before
            return False
        rows = shard_rows(self.out), shard_rows(self.out, "mixed-boundary")
        assert flags or checks or more or self.expected in (None, rows)
        self.expected, pairs = rows, summary["pairs"]
        assert (pairs["written"], pairs["dropped"]) == (len(rows[0]), len(read_lines(self.out / "rejects.jsonl")))
        assert pairs["read"] == pairs["written"] + pairs["dropped"] + pairs["pending"] and pairs["pending"] >= 0
        for folder in (self.out, *self.out.glob("replicates/*")):
            assert distill.validate(folder)["audit"]["passed"] and distill.status(self.out)["built"]
            assert [each["pair_id"] for each in shard_rows(folder, "mixed-trailing")] == [
                each["pair_id"] for each in rows[0]
            ]
        return True

    @precondition(lambda self: self.expected and self.expected != "refused" and self.expected[0])
    @rule(at=st.integers(0, 7), is_valid=st.booleans())
    def edit(self, at, is_valid):
        first, second = (self.expected[0][n % len(self.expected[0])] for n in (at, at + 1))
        if EDIT in first["qry_target"]:
            return
        lines = [
            {"input": first["qry_id"], "units": {"Summary": EDIT if is_valid else ""}},
            {"pair": second["pair_id"], "exclude": True},
        ]
        if self.builds({}, {}, (), edits=write_lines(self.home / "edits.jsonl", lines)):
            self.edited.setdefault(first["qry_id"], set()).add(first["qry_target"].split("\n")[0])
            self.excluded = {second["qry_text"]}

    @rule()
    def rename_the_source(self):
        self.source = self.source.rename(self.source.with_stem(self.source.stem + "x"))

    @invariant()
    def the_next_build_is_as_it_was_and_as_the_stores_and_the_spec_say(self):
        rows, summary = self.next_build()
        assert self.expected in (None, rows)
        self.expected, copy = rows, self.home / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        made = "shards", "replicates", "status", "preview", "summary.json", "origin.json", "rejects.jsonl"
        shutil.copytree(self.out, copy, ignore=shutil.ignore_patterns(*made))
        assert self.next_build(copy)[0] == rows
        if summary:
            status = distill.status(self.out)
            assert [status["inputs"][name] for name in ("usable", "dropped")] == [
                summary["inputs"][name] for name in ("usable", "dropped")
            ]
            assert not status["built"] or shard_rows(self.out, "mixed-boundary") == rows[1]
            for each in rows[0]:  # an edit stands only beside the evidence that was seen, and an exclusion holds
                assert (
                    EDIT not in each["qry_target"] or each["qry_target"].split("\n")[0] in self.edited[each["qry_id"]]
                )
                assert each["qry_text"] not in self.excluded


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_commands_breaks_a_rule(teacher, judge, tmp_path, seed):
    machine = with_seed(seed)(lambda: Commands(teacher, judge, tmp_path))
    run_state_machine_as_test(
        machine, settings=settings(max_examples=12, stateful_step_count=12, phases=[Phase.generate])
    )
