import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import LABELS, ROOT, TOKENS, UNITS, read_lines, target

from distill.core.records import Reply
from distill.evidence.checker import Checker
from distill.evidence.checks import CheckSettings
from distill.evidence.grammar import grammar
from distill.evidence.parser import ParseError, Parser, well_formed
from distill.evidence.schema import load_schema
from distill.evidence.text import CONTROL_TOKEN, escape_tokens, plain
from distill.evidence.think_tags import split_thinking

K5 = load_schema("k5")
CHECKER = Checker(K5, CheckSettings())
DRAFT = target(entity="a pot", summary="A pot")


def lines(pattern, join="\n"):
    parts = zip(LABELS, UNITS, TOKENS, strict=True)
    return join.join(
        pattern.format(n=n, label=a, text=b, token=c, name=c[1:-1]) for n, (a, b, c) in enumerate(parts, 1)
    )


@pytest.mark.parametrize("case", read_lines(ROOT / "tests/data/replies.jsonl"), ids=lambda case: case["name"])
def test_each_example_reply_has_its_stated_outcome(case):
    verdict = CHECKER.whole(Reply(case["content"] or "", case["reasoning"] or "", case["finish_reason"]))
    if "units" in case:
        assert (verdict.faults, list(verdict.evidence.units)) == ((), case["units"])
    else:
        assert verdict.faults[0].reason == case["fault"]


@pytest.mark.parametrize(
    "answer",
    [
        lines("{text} {token}"),
        "Here it is:\n" + lines("{text} {token}"),
        lines("{token} {text}"),
        lines("<{name}>{text}</{name}>"),
        lines("[{label}] {token} {text}"),
        lines("[{label}] {text} </{name}>"),
        lines("[{label}] {text} \\<{name}\\>"),
        lines("[{label}] {text} &lt;{name}&gt;"),
        lines("[{label}] {text} {token} {token}"),
        lines("[{label}] {text} **{token}**"),
        lines("[{label}] {text} {token}."),
        lines("- **[{label}]** {text} {token}"),
        lines("{n}) {label} - {text}"),
        lines("### {label}\n{text}", "\n\n") + "\n\nI hope this helps!",
        lines("{label}: {text}") + "\nLet me know if you need more.",
        lines("{label}: {text}", " "),
        lines("[{label}] {text}", " "),
        lines("【{label}】{text}{token}"),
        lines("[{label}]\n{text}\n{token}"),
        lines("[{label}] {text} {token}").replace("[Entity]", "[ENTITIES]").replace("[Detail]", "[details]"),
        "\n".join(reversed(target().split("\n"))),
        "Sure! Here is the evidence: " + target(),
        DRAFT + "\nOr better: " + target(),
        target() + "\nEach line ends with its token, the last with <SUM>.",
        target() + "\nLet me know if anything is wrong.",
        target() + "\n\nThis description should be useful for retrieval. (About 30 words.)",
        target().removesuffix(" <SUM>"),
        target() + "<|im_end|>",
        *(
            target().replace("<ATT>", misspelt)
            for misspelt in ("<ATTR>", "<ATT", "[ATT]", "</Attribute>", "[/Attribute]")
        ),
        target(entity="\n- red kettle with a worn handle\n- iron hob\n"),
        "```json\n" + json.dumps(dict(zip(LABELS, UNITS, strict=True)), indent=1) + "\n```",
        f"<think>{DRAFT}</think>{target()}<think>{DRAFT}",
    ],
)
def test_a_reply_whose_meaning_is_clear_is_recovered(answer):
    assert CHECKER.whole(Reply(answer)).evidence.units == UNITS


@pytest.mark.parametrize(
    "answer",
    [
        f"<think>{DRAFT}",
        f"<think>{DRAFT}</think>",
        f"<think>So: <answer>{DRAFT}",
        DRAFT + "\nBetter:\n" + target().rpartition("\n")[0],
        DRAFT + "\n[Summary] A red kettle <SUM>",
        DRAFT + "\nOr rather: [Summary] A red kettle <SUM>",
        DRAFT + "\nWait, that is a kettle.",
        DRAFT + "\n" + target().replace("[Relation] kettle stands on the front burner <REL>\n", ""),
        target().replace("<ENT>", "<ENT> and a spoon"),
        target().replace("<ATT>", "<REL>"),
        "[Entity] a pan <ENT>\n" + target(),
        target().replace(" <SUM>", "\nWord count: 25"),
        target(detail="a label that says <ENT> on it"),
        target().replace("[Relation]", "[Colour]"),
    ],
)
def test_a_draft_or_an_unclear_reply_gives_no_evidence(answer):
    assert CHECKER.whole(Reply(answer)).evidence is None


def test_a_teacher_whose_template_opens_the_thinking_is_not_read_before_it_closes_it():
    checker = Checker(K5, CheckSettings(), always_thinks=True)
    assert checker.whole(Reply(f"A first draft.\n{DRAFT}")).faults[0].reason == "no_answer"
    assert checker.whole(Reply(f"Here:\n{target()}", thinking="Hm.")).usable
    assert checker.whole(Reply(target())).usable  # a grammar without a reasoning parser suppresses the thinking


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (target(), True),
        (" ".join(TOKENS), True),
        (target().replace("<REL>", ""), False),
        (target() + "<SUM>", False),
        (" ".join(reversed(TOKENS)), False),
        (target().lower(), False),
    ],
)
def test_well_formed_is_every_token_once_and_in_order(answer, expected):
    assert well_formed(answer, TOKENS) is expected


def test_well_formed_is_measured_without_the_thinking_and_before_lenient_parsing():
    assert CHECKER.whole(Reply(f"<think>{DRAFT}</think>{target()}")).well_formed
    lenient = CHECKER.whole(Reply(lines("{label}: {text}")))
    assert (lenient.usable, lenient.well_formed) == (True, False)


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("[a [b] c]", "a [b] c"),
        ("[a] and [b]", "[a] and [b]"),
        ('["a cat"]', "a cat"),
        ('"sign reads "OPEN" here"', 'sign reads "OPEN" here'),
        ('"OPEN" and "SHUT"', '"OPEN" and "SHUT"'),
        ("'the dog's bowl'", "the dog's bowl"),
        ("**bold**", "bold"),
        ("**a** and **b**", "**a** and **b**"),
        ("a\u2028b\x85c\td", "a b c d"),
        ("[None.]", ""),
        ("None shall pass", "None shall pass"),
    ],
)
def test_only_what_wraps_the_whole_unit_is_removed(raw, text):
    assert plain(raw) == text


@pytest.mark.parametrize("answer", [" A dent. ", "[Detail] A dent. <DET>", "<answer>**Detail:** [A dent.]"])
def test_one_units_answer_may_carry_its_label_and_token(answer):
    assert Parser(K5).parse_unit(answer, 3) == "A dent."


def test_one_units_answer_may_not_hold_other_units():
    with pytest.raises(ParseError):
        Parser(K5).parse_unit(target(), 3)


WORD = st.text(st.characters(categories=["L", "N", "So"]), min_size=2, max_size=8) | st.sampled_from(
    ["[12]", '"OPEN"', "2 < x > 1", "(tall)", "dog's", "a,", "b;", "50%", "x:y", "{z}", "#1", "a_b", "-"]
)
UNIT = st.lists(WORD, max_size=6).map(lambda words: plain(" ".join(["item", *words]) if words else ""))
LINES = [
    "[{label}] {text} {token}",
    "[{label}]: {text}{token}",
    "{n}. **{label}:** {text}",
    "* {label}: {text} {token}",
]
VALUES = ["{}", "[{}]", "“{}”", "<|begin_of_box|>{}<|end_of_box|>", "[ {} ]"]
OUTSIDES = [
    "```text\n{answer}\n```",
    "<|begin_of_box|>{answer}<|end_of_box|>",
    "Here is the evidence:\n{answer}\n\nLet me know if you need more.",
    "A draft.\n{draft}\nBetter:\n{answer}",
]
THINKING = [
    "{answer}",
    "<think>{draft}</think><answer>{answer}",
    "{draft}\n</think>\n\n{answer}",
    "<answer>{answer}</answer>",
]


@given(st.data(), st.sampled_from(["k1", "k3", "k5", "k7"]))
def test_any_evidence_in_any_mix_of_wrappings_parses_back(data, name):
    schema = load_schema(name)
    units = [data.draw(UNIT) for _ in schema.units]
    line, join = data.draw(st.sampled_from(LINES)), data.draw(st.sampled_from(["\n", "\r\n", "\n\n"]))
    join = data.draw(st.sampled_from([join, " "])) if "{token}" in line else join
    answer = join.join(
        line.format(
            n=n, label=unit.label, token=unit.token, text=data.draw(st.sampled_from(VALUES)).format(text or "N/A")
        )
        for n, (unit, text) in enumerate(zip(schema.units, units, strict=True), 1)
    )
    draft = "\n".join(f"[{unit.label}] a pot {unit.token}" for unit in schema.units)
    for outside in [*data.draw(st.lists(st.sampled_from(OUTSIDES), unique=True)), data.draw(st.sampled_from(THINKING))]:
        answer = outside.format(answer=answer, draft=draft)
    assert list(Checker(schema, CheckSettings()).whole(Reply(answer)).evidence.units) == units


PIECES = [*TOKENS, *(f"[{label}] " for label in LABELS), *"\n[]{}\"'*:", "<think>", "</think>", "<answer>", "```"]
PIECES += ["<ſum>", "Detaİl:", "[Detaıl]", '{"Entity": 1}', "\ud800"]
NOISE = st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=5), max_size=30).map("".join)


@given(NOISE, st.integers(0, len(target())))
def test_no_text_makes_the_parser_raise_anything_but_its_own_error(noise, at):
    for text in (noise, target()[:at] + noise + target()[at:]):
        with suppress(ParseError):
            Parser(K5).parse_unit(text, 0)
        verdict = CHECKER.whole(Reply(text))
        assert verdict.faults or not any(token in unit for token in TOKENS for unit in verdict.evidence.units)


@pytest.mark.parametrize("piece", ["[", '"', "“", "<ENT>", "[Entity] ", "\n", " ", "a ", "*", "<think>", " 'a", "{"])
def test_a_reply_of_a_megabyte_is_checked(piece):
    """The time that it takes is in the benchmark. Anything quadratic would never return."""
    filler = piece * (1_000_000 // len(piece))
    assert not CHECKER.whole(Reply(filler)).usable
    assert not CHECKER.whole(Reply(target(summary=filler))).usable


@given(NOISE)
def test_splitting_off_the_thinking_loses_nothing(text):
    assert "".join(split_thinking(text)) == text


@given(
    st.lists(st.sampled_from(["<", ">", "|", "image", "<image>", "<|", "|>", "ENT", "<SUM>", "x_y", " "])).map("".join)
)
def test_defused_text_holds_no_token(text):
    safe = escape_tokens(text, TOKENS)
    assert not CONTROL_TOKEN.search(safe)
    assert not any(token in safe for token in TOKENS)


def test_the_grammar_admits_the_format_and_nothing_less():
    assert re.fullmatch(grammar(K5, None), "<answer>" + target())
    assert not re.fullmatch(grammar(K5, None), target().replace("<REL>", ""))
    assert not re.fullmatch(grammar(K5, 2), "two\nlines")


@pytest.mark.parametrize("line_end", ["\\n", "\\r\\n", "\\\\n", " \\n\\n", "\\n\n"])
@pytest.mark.parametrize(
    "form", ["[{label}] {text} {token}", "{label}: {text}", "{text} {token}", "**[{label}]** {text}"]
)
def test_a_written_line_end_parts_the_units(form, line_end):
    assert CHECKER.whole(Reply(lines(form, line_end) + line_end)).evidence.units == UNITS


@pytest.mark.parametrize("line_end", ["\n", "\\n"])
def test_a_backslash_inside_evidence_stays(line_end):
    path = r"the path C:\new\notes.txt, the code print('a\n')"
    assert CHECKER.whole(Reply(target(detail=path).replace("\n", line_end))).evidence.units[3] == path


@pytest.mark.parametrize(
    "text",
    [
        "a dog [Attribute] with a collar",
        "[Detail] a dog",
        "sign reads STOP [Summary] a sign",
        "a dog, Relation: on a mat",
        "a dog **Summary** a pet",
    ],
)
def test_a_label_inside_a_unit_is_refused(text):
    assert CHECKER.whole(Reply(target(entity=text))).faults[0].reason == "malformed"
    assert CHECKER.by_unit([Reply(f"a {text}"), *map(Reply, UNITS[1:])]).faults[0].reason == "malformed"


@pytest.mark.parametrize("text", ['a slide headed "Summary: 2024"', "Executive Summary: sales", "fine detail: lace"])
def test_a_labels_word_may_be_evidence(text):
    assert CHECKER.whole(Reply(target(entity=text))).usable


@pytest.mark.parametrize(
    "after",
    [
        "That is wrong.",
        "It's a sheep.",
        "No wait, sheep.",
        "Note: on closer look it is a sheep.",
        "Sorry, a goat.",
        "The animal in the picture is a brown goat by a fence.",
    ],
)
@pytest.mark.parametrize(
    "draft",
    [
        DRAFT,
        lines("{text} {token}"),
        lines("{label}: {text}") + "\n",
        json.dumps(dict(zip(LABELS, UNITS, strict=True))),
    ],
)
def test_a_draft_that_the_reply_takes_back_is_refused(draft, after):
    assert CHECKER.whole(Reply(f"{draft}\n{after}")).faults[0].reason == "malformed"
    assert not CHECKER.whole(Reply(f"<answer>{draft}</answer>\nWait, that is wrong.")).usable


def test_a_thought_whose_closing_tag_the_server_deleted_stays_out_of_the_units():
    thought = "a dent\nthe mark could be rust as well\n\n\ndent near the spout"
    assert CHECKER.whole(Reply(target(detail=thought), "Hm.")).faults[0].reason == "malformed"
    assert not CHECKER.by_unit([Reply(text, "Hm.") for text in (*UNITS[:3], thought, UNITS[4])]).usable
    assert CHECKER.whole(Reply(target(detail="\n- dent\n- rust\n"), "Hm.")).usable
