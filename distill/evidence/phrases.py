"""The wording of refusals and of thinking aloud.

Each pattern names the task or the teacher's own doing, since signs and titles also say "I can't"
and "Let me". Case counts for the same reason: "No Image Available" is a placeholder's caption.
"""

from dataclasses import dataclass

import regex


@dataclass(frozen=True)
class Phrases:
    cues: frozenset[str]
    """Every match holds one of these lower-case words. Most evidence has none, and skips the search."""
    pattern: regex.Pattern[str]


def _phrases(cues: str, *patterns: str) -> Phrases:
    return Phrases(frozenset(cues.split()), regex.compile("|".join(patterns)))


_CLAUSE = r"(?<=^|[.!?;:,] |\b(?:but|so|and|as|since) )"
_PICTURE = r"(?:image|picture|photo|photograph|visual (?:input|content|information|data))s?"
_INPUT = rf"(?:{_PICTURE}|input|text input)"
_GIVEN = r"(?:provided|attached|supplied|given|uploaded|shared|included|available|received)"
_TASK = (
    r"(?:analy[sz]e|extract|describe|identify|determine|process|provide|generate|assist|comply|fulfill?"
    r"|help (?:you )?with|(?:do|complete|answer) (?:that|this)"
    rf"|(?:see|view|access|open|find) (?:the |an |any |this )?(?:\w+ )?{_PICTURE})"
)

REFUSAL = _phrases(
    "i image images picture pictures photo photos photograph photographs visual input inputs "
    "unable able cannot can could insufficient enough nothing",
    rf"\bI(?: am|'m)? (?:can ?not|can't|unable to|not able to|won't|will not|do not|don't|must decline to) {_TASK}",
    r"\bI (?:can ?not|can't) help(?: you)?(?:[.!]|$)",
    r"\bI(?: am|'m) sorry,? (?:but )?(?:I|as|there)\b|\bI apologi[sz]e\b",
    rf"\bI (?:do not|don't) have (?:access|the ability|enough|an? {_PICTURE})",
    r"\b[Aa]s an? (?:AI|language model|text-based)(?: language model| model| assistant| AI)?,? I\b",
    rf"\b[Nn]o (?:actual |accompanying )?{_INPUT}(?: or \w+| content| data)? (?:(?:was|is|were|are|has been) )?"
    rf"(?:{_GIVEN}|to (?:analy[sz]e|describe))\b(?! (?:placeholder|icon|sign|graphic|message|label))",
    rf"\b{_INPUT} (?:(?:was|is|has) )?not (?:been )?{_GIVEN}\b(?! (?:placeholder|icon|sign|graphic|message|label))",
    rf"{_CLAUSE}(?:[Tt]he )?[Ii]mage (?:is missing|not provided)(?:[.,;]|$)",
    r"(?<=^|\. )(?:There (?:is|was) no|[Nn]o) image(?:[.,;]|$)",
    rf"\b[Nn]o {_PICTURE} (?:(?:is |was )?present\b(?! on)|in the (?:input|prompt|query|request))",
    rf"\b(?:input|prompt|query|request) (?:does not|doesn't) (?:contain|include|have|provide) (?:an|any) {_PICTURE}",
    rf"{_CLAUSE}[Ww]ithout (?:an|the) (?:actual )?image,",
    r"\bevidence (?:can ?not|could not|can't) be\b",
    r"\b[Cc]an ?not be (?:determined|described|extracted|analy[sz]ed) (?:without|because|since)\b",
    rf"^(?:[Ss]orry, )?(?:[Uu]nable to|[Cc]annot|[Cc]an't|[Nn]ot able to) {_TASK}",
    rf"\b[Pp]lease (?:provide|upload|share|attach) (?:the|an?) {_PICTURE}",
    r"^(?:[Ii]nsufficient|[Nn]ot enough) (?:information|context|data|content) (?:to|provided)\b",
    r"^[Nn]othing to (?:extract|describe|analy[sz]e)\b",
)

_STEP = (
    r"(?:think|look at|check|see(?= what| if| whether|[,.:])|analy[sz]e|identify|list|describe|extract|summari[sz]e"
    r"|synthesi[sz]e|consider|reconsider|re-?(?:check|read|examine|think|phrase|write)|examine|focus on|figure out"
    r"|make sure|break (?:this |it )?down|start (?:by|with)|mention|include|note|write|output|draft|tackle|verify"
    r"|determine|double-check|capture|keep (?:it|this))"
)

THINKING = _phrases(
    "i let wait hmm hmmm okay ok alright user got we actually need again more or hold thought correction count",
    rf"\b(?:I|{_CLAUSE}[Ww]e)(?: need to| should| must| have to| will|'ll|'m going to)(?: also| now| first)? {_STEP}\b",
    rf"{_CLAUSE}(?:(?:Now|First|So|Next) )?[Ll]et(?: me|'s| us) {_STEP}\b",
    rf"{_CLAUSE}(?:Wait|Hmm+)(?:,|\.\.\.) (?:\p{{Ll}}|I\b)",
    r"\((?:wait|hmm+),|\b(?:[Ww]ait|Actually),? no[,.]|Actually, no$",
    rf"{_CLAUSE}(?:Okay|OK|Alright|Got it)[,.] (?:so|let|I|the|now)\b",
    rf"(?<=^|[.?] )Need to {_STEP}\b",
    rf"{_CLAUSE}I think (?:the|it|this|that)\b",
    r"\b[Ll]ook(?:ing)? (?:back )?at (?:the|this) (?:image|picture|photo|text|input) (?:once )?(?:again|more)\b",
    r"(?<=^|[.!?] )(?:Hold on|Wait a (?:second|minute|moment)|On second thought|Alright|Correction|Word count)[,:] ",
    r"\b[Oo]r (?:is|are|was) (?:it|that|this|they) [^?]{1,40}\?",
    r"\b[Tt]he user (?:(?:wants|asks|asked|is asking|needs) (?:me|us)|(?:has )?provided)\b",
)

# Text that the evidence reports rather than says: in quotes, or after a word such as "reads".
QUOTED = regex.compile(
    r"""\"[^"]*+"|“[^“”]*+”|„[^„“]*+“|「[^「」]*+」|«[^«»]*+»|(?<!\w)'(?:[^']|(?<=\w)'(?=\w))*+'"""
    r"|\b(?:reads?|reading|(?<![Tt]he (?:instructions?|prompt) )says?|saying"
    r"|titled|called|named|labell?ed|captioned|words|slogan|text(?=:)"
    r"|(?:characters|text|sign|writing)(?= [^\x00-\x7f]))\b:? ?"
    r"""[^.,;"“'「«]{1,80}+"""
)

# A remark that a unit has nothing to hold. It is honest and stays in the target, but counts as empty.
_STATED = r"(?:mentioned|stated|specified|provided|described|given|available|applicable|identified)"
VOID = regex.compile(
    r"(?:none|unknown|unspecified|n/a|no (?:content|summary|description|information|details?))(?: \(.{0,40})?\.?"
    rf"|(?:none|not|nothing|no (?:\w+ ){{0,3}}(?:content|information|details?)) (?:\w+ly )?{_STATED}\b[^,]{{0,25}}",
    regex.IGNORECASE,
)
INITIALS = "nNuU"  # every match of VOID starts with one, which spares most units the search
# Wider, since "no visible text" may be all that one unit says, but not all that every unit says.
NEGATION = regex.compile(r"(?:no|none|not|nothing)\b[^,]{0,60}", regex.IGNORECASE)
