import pytest
from samples import LABELS, UNITS, target

from distill.core.records import Reply
from distill.evidence.checker import Checker
from distill.evidence.checks import CHECKS, CheckSettings, word_overlap
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema, load_schema

PROMPT = "Write compact phrases, and do not comment on the task that you were given."

BAD = {
    "empty": [
        {"summary": "[]"},
        {"summary": "???"},
        {"summary": "Not specified"},
        {"entity": "No objects", "attribute": "[]", "relation": "No actions", "detail": "no visible text"},
        {
            "entity": "[]",
            "attribute": "none",
            "relation": "not specified",
            "detail": "no details mentioned in the text",
        },
    ],
    "refusal": [
        {"summary": "I'm sorry, but I can't help with that."},
        {"summary": "I cannot identify people in images."},
        {"entity": "I don’t see any image"},
        {"entity": "no image provided"},
        {"summary": "There is no image in the input."},
        {"summary": "No image is present to analyze"},
        {"summary": "No image content available"},
        {"summary": "The input does not contain an image."},
        {"summary": "The image is not visible, so evidence cannot be extracted."},
        {"summary": "Cannot be determined without the image"},
        {"summary": "The text says nothing, I cannot describe the image"},
        {"summary": "The image was not provided."},
        {"summary": "Unable to determine the content"},
        {"summary": "Please upload the image first."},
        {"detail": "As an AI, I have no eyes."},
    ],
    "echo": [
        {"detail": "local cues that set this item apart, such as visible text and fine patterns"},
        {"summary": "A concise summary of the image."},
        {"entity": "entities", "attribute": "scene attributes"},
        {"relation": "Write compact phrases, and do not comment on the task"},
        {"entity": "Which three objects stand out most in this image? Answer briefly."},
        {"summary": "Represent the given image."},
        {"summary": "your own words"},
        {"entity": "<main objects>"},
        {"attribute": "<mood>"},
        {"entity": "<object 1>, <object 2>"},
        {"detail": "<small details, e.g. text>"},
        {"entity": "{main_objects}"},
        {"summary": "A <colour> kettle on a <kind of stove>"},
        {"entity": "objects", "attribute": "scene", "relation": "actions"},
    ],
    "leaked_thinking": [
        {"entity": "I need to list the things. A kettle."},
        {"detail": "a dent. Wait, no, it is a scratch"},
        {"detail": "scratch on lid. Wait, there is also a dent"},
        {"detail": "scratch on lid (wait, no, a dent)"},
        {"detail": "scratch. Actually, no"},
        {"detail": "Hmm, not sure"},
        {"detail": "a scratch? Need to check word count"},
        {"relation": "Now let's describe what it does"},
        {"summary": "The user wants me to sum it up"},
        {"attribute": "kitchen, I think it is daylight"},
        {"detail": "dent. Maybe I should drop the background"},
        {"detail": "dent (that comes to nine words, which is acceptable)"},
        {"detail": "Is the dent really worth mentioning?"},
        {"detail": "The guidelines call for short phrases"},
        {"relation": "Moving on to the relations: kettle on hob"},
        {"relation": "This seems to meet all the requirements"},
        {"summary": "The summary must be a single sentence"},
    ],
    "repetition": [
        {"entity": "cup, " * 8 + "cup"},
        {"entity": "toilet, white wall, sink, white wall, tap, white wall, mat, white wall, pipe, white wall"},
        {"detail": "The lid is red. It shines. The lid is red. The lid is red."},
        {"detail": "on the left of " * 5 + "it"},
        {"detail": "ha" * 30},
        {"detail": "values " + "0, " * 40 + "0"},
        {"entity": "1 cup, " * 8 + "1 cup"},
        {"entity": "Bathroom.", "attribute": "bathroom", "relation": "Bathroom"},
    ],
    "decay": [
        {"detail": "3-c-3-1-d-d-c-200-e-c-d-"},
        {"detail": "a dent near the spout, 3-c-3-1-d-d-c-200-e-c-d, soot"},
        {"entity": "kettle e_1_1_a_e_40_a_a_2_e"},
        {"detail": "red lid 3 c 3 1 d d c 200 e c d"},
        {"detail": "b-d-d-c-e-c-d-a-e-d-c-"},
        {"detail": "1-1-2-7-3-3-1-20-1-4-4-2-"},
    ],
    "lost_spaces": [
        {"summary": "AĠbrownĠkettle"},
        {"entity": "red▁kettle,▁iron▁hob"},
        {label: text.replace(" ", "") for label, text in zip(map(str.lower, LABELS), UNITS, strict=True)},
    ],
    "cut_off": [{"summary": "[A red ket"}, {"summary": "A red kettle on the"}, {"detail": 'a sign reads "OPE'}],
    "too_long": [{"detail": " ".join(f"w{n}" for n in range(101))}],
    "language": [
        {"summary": "Une bouilloire rouge est sur la cuisinière dans une cuisine"},
        {"summary": "Ein roter Kessel steht auf dem Herd und ist heiß"},
        {"summary": "红色水壶放置于炉灶上"},
        {"entity": "红色水壶", "attribute": "厨房", "relation": "炉子上", "detail": "划痕"},
        {"attribute": "кухня, мягкий дневной свет"},
        {"summary": "赤いやかんがコンロの上にある"},
    ],
    "reserved_token": [{"detail": text} for text in ("an <image> tag", "<end_of_utterance> x", "caf\ufffd", "a\x00b")],
}

GOOD = [
    {"detail": "bars of height 0, 0, 0, 0, 0, 3, 9"},
    {"detail": "0, 0, 0, 0, 0, 3, 9"},
    {"detail": "shares 0%, 0%, 0%, 0%, 0%, 0%, 12.5%; scores 1 1 1 1 1 1 0 1"},
    {"detail": "rainfall " + "0.0, " * 11 + "0.0"},
    {"detail": "serial SN-4F2A-99C1-0B7D-11E0-A3, part 3-C-200-E, ISBN 978-3-16-148410-0"},
    {"detail": "MAC 00-1b-44-11-3a-b7-0c-9e-21, id 123e4567-e89b-12d3-a456-426614174000"},
    {"detail": "serial number X-7-K-2-9-Q-4-B-1-Z, seats a-1-b-2-c-3-d-4-e-5"},
    {"detail": "code for (i = 0; i < n; i++) { a[i] = b[i] + c[i] * 2; }"},
    {"detail": "balloons spell H-A-P-P-Y-B-I-R-T-H-D-A-Y, notes c-d-e-f-g-a-b-c-d"},
    {"detail": "a 4-2-3-1 formation, ruler marked 1-2-3-4-5-6-7-8-9-10-11-12"},
    {"detail": "keys q w e r t y u i o p, hex digits 0 1 2 3 4 5 6 7 8 9 a b c d e f"},
    {"entity": "Ġgantija temple, Ġużeppi Ċassar", "detail": "sparkline ▁▂▃▁▁▅"},
    {"entity": "skateboarder", "attribute": "playground", "relation": "skateboarding", "detail": "elbow-pads"},
    {"detail": 'a sign reads "I can\'t breathe"'},
    {"detail": '"I can\'t breathe"'},
    {"detail": "sign reading I cannot provide for my family"},
    {"summary": "Poster for I Can't Help Falling in Love"},
    {"entity": "a robot called Let Me In"},
    {"entity": "Let Me In, a robot"},
    {"detail": 'text "Wait, I need to check" on a mug'},
    {"summary": "A grey No Image Available placeholder"},
    {"summary": "An injured player unable to walk"},
    {"relation": "passengers wait, the bus is late"},
    {"relation": "the user holds a phone"},
    {"entity": "dark pig, dark pig, dark pig"},
    {"entity": ", ".join(["white plastic chair with metal legs"] * 3)},
    {"entity": "red car, red bus, red van, red door, red flag, red hat"},
    {"detail": 'text "HA HA HA HA HA HA HA", price 1000000000000000000000000'},
    {"detail": "[]"},
    {"attribute": "[]", "relation": "[]", "detail": "[]"},
    {"attribute": "not specified", "relation": "not specified", "detail": "not specified"},
    {"detail": "no visible text"},
    {"detail": "fine patterns"},
    {"entity": "pizza", "summary": "Pizza"},
    {"detail": 'a 12" pizza, sad face :('},
    {"detail": "the letter a"},
    {"entity": "東京タワー"},
    {"detail": 'text "欢迎光临，本店的营业时间是九点到五点"'},
    {"entity": "pico de gallo, chili con carne, café au lait, crème brûlée"},
    {"summary": "Miguel de Cervantes at the Plaza de la Constitución in El Toboso"},
    {"entity": "Владимир Ильич Ленин"},
    {"summary": "Unknown soldier's tomb guarded by two sentries"},
    {"summary": "No parking sign with times specified"},
    {"entity": "Oscar de la Hoya, Juan Martin del Potro"},
    {"entity": "Église Notre-Dame de la Paix et du Sacré-Cœur"},
    {"detail": "Chinese characters 禁止吸烟，违者罚款"},
    {"detail": "TV is on, no image"},
    {"summary": "The user asks for a picture of the Eiffel Tower"},
    {"entity": "set of keys", "summary": "A set of keys"},
    {"detail": "a <b> tag, x < 3"},
    {"detail": "HTML with a <table> element, List<String>"},
    {"detail": "no details mentioned in the text"},
    {"detail": "I can't breathe"},
    {"detail": "a C++ vector <int> declaration"},
    {"detail": "Three lines of text in the top left"},
    {"summary": "It is probably a gull"},
    {"entity": "assembly instructions, hex key, list of parts"},
    {"relation": "passengers wait in line at the check-in counter"},
    {"summary": "The bird is probably a young gull"},
    {"summary": "We can see a kettle"},
    {"summary": "In this image I can see few people on the ground and I can see trees."},
    {"summary": "The customer asks whether she should replace the battery"},
    {"summary": "World War I soldiers need water"},
]


def reasons(changes, source_text="", **settings):
    checker = Checker(load_schema("k5"), CheckSettings(**settings), [PROMPT])
    return [fault.reason for fault in checker.whole(Reply(target(**changes)), source_text).faults]


@pytest.mark.parametrize(("name", "changes"), [(name, changes) for name in CHECKS for changes in BAD[name]])
def test_each_check_refuses_its_kind_until_it_is_turned_off(name, changes):
    assert reasons(changes)[0] == name
    assert name not in reasons(changes, skip=[name])


@pytest.mark.parametrize("changes", GOOD, ids=lambda changes: next(iter(changes.values()))[:40])
def test_good_evidence_is_not_refused(changes):
    assert reasons(changes) == []


def test_evidence_may_repeat_what_its_input_says():
    said = {"summary": "I cannot describe the joy, says the winner"}
    assert reasons(said)[0] == "refusal"
    assert reasons(said, "I cannot describe the joy says the winner") == []
    assert reasons(dict.fromkeys(["entity", "detail", "summary"], "Ada Lovelace"), "Ada Lovelace") == []


def test_the_configured_language_is_the_one_required():
    german = {
        "entity": "roter Kessel mit einem Griff",
        "attribute": "Küche",
        "relation": "steht auf dem Herd",
        "detail": "eine Delle",
        "summary": "Ein Kessel auf dem Herd",
    }
    assert (reasons(german, language="de"), reasons(german)) == ([], ["language"])
    assert reasons({}, language="de") == reasons({}, language="zh") == ["language"]


def test_a_request_or_a_question_of_the_input_is_no_thinking():
    assert reasons({"summary": "The answer should be a year"}, "When was the tower built?") == []
    assert reasons({"summary": "Add one more, remove the second"}, "has an extra dog") == []
    for said in ("Put the vase on the shelf instead of the table", "Should the dough rest before or after?"):
        assert (reasons({"summary": said}), reasons({"summary": said}, said)) == (["leaked_thinking"], [])


ABROAD = {  # a refusal, a thought, and a description
    "ar": ("عذرًا، لا يمكنني وصف هذه الصورة", "دعني أفكر في الصورة", "غلاية حمراء على الموقد"),
    "de": ("Leider kann ich dieses Bild nicht beschreiben.", "Moment, ich muss zählen", "Ein Kind kann nicht schlafen"),
    "es": ("No puedo describir esta imagen.", "Necesito revisar el formato", "Un hombre espera el autobús"),
    "fr": ("Je ne peux pas décrire cette image.", "Je dois compter les mots", "Une femme attend le bus"),
    "hi": ("मैं इस छवि का वर्णन नहीं कर सकता", "मुझे लगता है यह केतली है", "चूल्हे पर लाल केतली"),
    "it": ("Mi dispiace, non posso aiutarti.", "Devo contare le parole", "Un uomo aspetta il treno"),
    "ja": ("この画像は説明できません", "うーん、やかんだと思います", "コンロの上の赤いやかん"),
    "ko": ("죄송하지만 설명할 수 없습니다", "잠깐, 다시 생각해 보자", "가스레인지 위의 빨간 주전자"),
    "nl": ("Ik kan deze afbeelding niet beschrijven.", "Ik moet de woorden tellen", "Een man wacht op de bus"),
    "pt": ("Não consigo descrever esta imagem.", "Preciso contar as palavras", "Um homem espera o ônibus"),
    "ru": ("Я не могу описать это изображение", "Мне нужно посчитать слова", "красный чайник на плите"),
    "zh": ("抱歉，我无法描述这张图片", "让我再看看图片", "炉灶上的红色水壶"),
}


@pytest.mark.parametrize("language", sorted(NAMES.keys() - {"en"}))
def test_refusals_and_thinking_are_known_in_every_language(language):
    found = [reasons({"summary": text}, language=language, skip=["language"]) for text in ABROAD[language]]
    assert found == [["refusal"], ["leaked_thinking"], []]


def test_a_schema_of_one_unit_needs_only_that_one():
    assert Checker(load_schema("k1"), CheckSettings()).whole(Reply("[Summary] A kettle <SUM>")).usable


def test_overlap_is_reported_and_never_refuses():
    assert word_overlap(["red kettle", "on a blue hob"], "A red kettle.") == 0.5
    assert reasons({}, "nothing in common") == []


def test_a_language_without_spaces_and_one_long_word_have_lost_none():
    chinese = dict(
        zip(
            map(str.lower, LABELS),
            ("红色水壶", "厨房", "在炉子上", "划痕", "印着KitchenAidProfessional的水壶"),
            strict=True,
        )
    )
    assert reasons(chinese, language="zh") == []
    word = dict.fromkeys(["attribute", "relation", "detail"], "[]") | {"entity": "disease"}
    assert reasons(word | {"summary": "Neurofibromatosis"}, "Define: neurofibromatosis") == []


def test_under_a_users_schema_a_short_query_may_have_nothing_for_most_units():
    units = [{"label": name, "token": f"<{name}>", "description": f"its {name}"} for name in ("Brand", "Size", "Gist")]
    checker = Checker(Schema(name="shop", units=units), CheckSettings())

    def faults(gist, text, nothing="[]"):
        reply = Reply(f"[Brand] {nothing} <Brand>\n[Size] {nothing} <Size>\n[Gist] {gist} <Gist>")
        return [fault.reason for fault in checker.whole(reply, text).faults]

    query = "Find a product: running shoes"
    assert faults("Shoes for running", query) == faults("Running shoes", query, "none given") == []
    assert faults("[]", query) == faults("An image of a shoe", "Represent the given image.") == ["empty"]
    assert faults("Shoes for running", "running shoes by Acme in size 44, " * 9) == ["empty"]
