"""Thinking aloud, as a kind of sentence: talk about the task, the format, or the writer's own doubts.

Evidence may use any of its words: a shop's "instructions", a bird that is "probably" a gull. What sets such talk apart
is that it has words of several of the sorts below, and few that name anything in the world.
"""

from collections.abc import Collection, Sequence, Set
from itertools import pairwise

import regex

_CONVICTING_POINTS = 3
_SHARES_FOR_A_POINT = (0.7, 0.9)  # of a sentence's words that name nothing in the world
_CONCRETE_BELOW = 0.45  # such a share costs a point


def _words(text: str, ending: str = "") -> frozenset[str]:
    stems = text.split()
    return frozenset(stems + [stem.removesuffix("e" if ending == "ing" else "") + ending for stem in stems])


_THE_WRITER = _words("i let's me my myself us we")
_THE_TASK = _words(
    "adjective answer bracket budget categories category clause commentary constraint content context description "
    "draft evidence example format formatting guideline inference input instruction label length limit line markdown "
    "marker noun observation order output paragraph part phrase phrasing prompt query question request requirement "
    "response retrieval rule section semicolon sentence speculation structure tag task template tense token total "
    "user verb version word wording",
    "s",
)
_WRITING = _words(
    "add adjust analyse analyze assume avoid break capture check clarify combine condense confirm consider count "
    "cover cut describe determine draft drop dropping ensure examine exceed expand extract figure finalize fix focus "
    "forgot guess hallucinate identify ignore include infer invent keep leave list mention merge misread miss omit "
    "organize overthink paraphrase parse polish prioritize produce put putting quote recall recheck recount refine "
    "remember remove repeat rephrase replace reread revise reword rewrite scratch shorten simplify skip specify "
    "speculate stick summarise summarize swap tally think thought tighten trim try use verify wonder wrap write wrote",
    "ing",
)
_DUTY = _words(
    "could don't expects i'd i'll might must need needs required requires should shouldn't supposed we'll would"
)
_JUDGING = _words(
    "acceptable accurate ambiguous awkward better brief certain clearer concise correct done easy enough essential "
    "fine good important necessary needed ok okay redundant relevant repetitive safe safer shorter specific "
    "subjective sure tighter too tricky unsure vague verbose wordy works worth wrong"
)
_DOUBT = _words("actually again alternatively approximately instead maybe perhaps presumably roughly")
_OPENINGS = _words(
    "actually also alternatively anyway because but eh finally hmm however it it's let let's looks maybe nope now oh "
    "oops or perhaps since so that that's then they this ugh yeah"
)
_OPENINGS_WITH_A_COMMA = _words("again ah alright fine first good next no ok okay right second still wait well yes")
_ALL_OPENINGS = _OPENINGS | _OPENINGS_WITH_A_COMMA
_PLAIN = _words(
    "a about above add after all already also am an and any anything are aren't around as ask asked asking asks at "
    "back be been before being below bit both by call can can't cannot case close come comes did didn't do does "
    "doesn't each else end even every everything exactly extra far few fewer final first fit five for four fourth "
    "from get gets give given gives go goal goes going got had has have here how i'm i've if image in into is isn't "
    "it it's its just key last left less like little long look looking main make makes many may mean means more most "
    "move moving much not of off on once one ones only other out over own per photo picture previous quite rather "
    "read reads ready really rest said same say says second see seem seems short single slightly some something "
    "sounds start step such take text than the their them there these thing things third those three time to two "
    "under up very want wants was way we'll were what when where whether which who why will with within without won't "
    "work yet"
)

_BEFORE_A_VERB = (
    _THE_WRITER | _DUTY | _ALL_OPENINGS | _words("almost better can can't didn't first i'm i've just not won't")
)
_BEFORE_TO = _DUTY | _JUDGING | _words("going has have how is not now said say says time want")
_AFTER_A_JUDGMENT = _PLAIN | _JUDGING | _ALL_OPENINGS | _THE_WRITER | _WRITING | {""}
_COUNTED = _words("lines sentences words")
_EDITS = _words("add keep put remove replace swap use")  # with which evidence may restate a requested change
_ASKERS = _words("format goal guidelines instruction instructions prompt task template")
_ASKING = _words("ask call has is mention require said say specifies want", "s")

_SENTENCE = regex.compile(r"\S.*?(?:[.!?](?= |$)|$)")
_CLAUSE_END = regex.compile(
    r": |; | [-–—] | ?\(|, (?=(?:so|but|which|maybe|I|we)\b)|(?<=^(?:For|As for) [\w ]{1,24}), "
)
_WORD = regex.compile(r"(?:(?:re|double|over)-)?\K[\p{L}\d]+(?:['-]\p{L}+)*")
_NUMBER = regex.compile(
    r"\d+|\w+teen|\w+ty(?:-\w+)?|t(?:wo|hree|en|welve)|f(?:our|ive|ew|ewer)|six|seven|eight|nine|eleven|more"
)
_REPORTED = regex.compile(
    r"\b(?:asks|wonders|says|states|warns|notes|debates|is) (?:whether|that|if|wh\w+|how)\b|\brequest is (?:to|for)\b"
)
_SEEING = regex.compile(r"\b(?:I|[Ww]e) (?:can )?(?:also )?(?:see|observe|notice)\b")  # a way to describe
# Words of a title or a name, such as "Let Me In" or "World War I".
_NAMED = regex.compile(
    r"(?<=\w,? )(?!I\b)\p{Lu}[\w']*(?: I\b(?!'))?|(?:^\w+|\bI)(?= (?!I\b)\p{Lu}\p{Ll})|(?<=letter |type )I\b"
    r"|\bi(?= ?[-+*/%=<>\]);]| in\b)|(?<=[-+*/%=<>\[] ?)i\b"  # a variable in code
)


class ThinkingAloud:
    def __init__(self, unit_names: Collection[str]) -> None:
        """`unit_names` are the schema's labels as lower-case words, in the singular and the plural."""
        self._unit_names = unit_names
        self._task = _THE_TASK.union(unit_names)
        self._turn = regex.compile(
            r"(?:(?:now|next|then|finally|moving on|back|as|starting|for|to|with|up|is|the) ){1,4}(?<!^the )\L<names>$",
            names=unit_names,
        )
        self._telling = _THE_WRITER | _WRITING | _DUTY | _JUDGING | _DOUBT | _COUNTED | _ASKERS
        self._abstract = self._telling | self._task | _ALL_OPENINGS | _PLAIN

    def may_be_in(self, text: str, words: Sequence[str]) -> bool:
        """A quick test that clears most evidence."""
        return (
            not self._telling.isdisjoint(words)
            or "?" in text
            or ". " in text
            or ":" in text
            or not _ALL_OPENINGS.isdisjoint(words[:1])
        )

    def find(self, text: str, source_words: Set[str]) -> str | None:
        """The first such sentence. A word of the input's own text is taken to name something."""
        for sentence in map(str, _SENTENCE.findall(text)):
            parts = dict.fromkeys([sentence, *_CLAUSE_END.split(sentence)])  # a remark may lead into a description
            if any(self._points(part, source_words) >= _CONVICTING_POINTS for part in parts):
                return sentence
        return None

    def _points(self, sentence: str, source_words: Set[str]) -> int:
        said = _WORD.findall(_NAMED.sub(self._unless_a_unit, _SEEING.sub("name", sentence)).lower())
        words = ["name" if word.partition("'")[0] in source_words else word for word in said]
        has_comma = sentence.partition(" ")[0].endswith(",")
        if source_words and not _EDITS.isdisjoint(words[:1]):
            words = ["name" if word in _EDITS else word for word in words]
        opens = not (_ALL_OPENINGS if has_comma else _OPENINGS).isdisjoint(words[:1])
        turns_to_a_unit = self._turn.match(" ".join(words)) is not None
        points = _signs(words) + opens + turns_to_a_unit + (sentence.endswith("?") and "?" not in source_words)
        if not points or len(words) < 2:
            return 0
        share = sum(
            original in _PLAIN or self._is_abstract(word) for original, word in zip(said, words, strict=True)
        ) / len(said)
        points += (not self._task.isdisjoint(words)) + sum(share >= least for least in _SHARES_FOR_A_POINT)
        return points - (share < _CONCRETE_BELOW) - bool(_REPORTED.search(sentence))

    def _unless_a_unit(self, name: regex.Match[str]) -> str:
        return name[0] if name[0].lower() in self._unit_names else "name"

    def _is_abstract(self, word: str) -> bool:
        return word in self._abstract or bool(_NUMBER.fullmatch(word))


def _signs(words: Sequence[str]) -> int:
    """A point for each sort of word, and two for a writer who speaks of itself."""
    words = ["name" if pair == ("lines", "of") else pair[0] for pair in pairwise([*words, ""])]
    triples = list(zip(["", "", *words], ["", *words], words, strict=False))
    speaks = any(
        word.partition("'")[0] == "i" or (last, word) == ("let", "me") or word == "let's" for _, last, word in triples
    )
    return sum(
        (
            speaks,
            speaks or not _THE_WRITER.isdisjoint(words),
            any(
                word in _WRITING and (not last or last in _BEFORE_A_VERB or (last == "to" and earlier in _BEFORE_TO))
                for earlier, last, word in triples
            ),
            any(word in _DUTY or (word == "to" and last in ("has", "have")) for _, last, word in triples),
            any(word in _COUNTED and _NUMBER.fullmatch(last) is not None for _, last, word in triples),
            any(earlier == "the" and last in _ASKERS and word in _ASKING for earlier, last, word in triples),
            # Before a noun it describes, as in "the wrong way".
            any(word in _JUDGING and after in _AFTER_A_JUDGMENT for word, after in pairwise([*words, ""])),
            not _DOUBT.isdisjoint(words),
        )
    )
