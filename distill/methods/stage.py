"""`dalr` and `dasd`: from a source and options to their experiments, and to their figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError, log
from distill.core.settings import read_toml
from distill.core.text_files import read_text
from distill.encoders.frozen import load_encoder
from distill.encoders.stored import StoredVectors
from distill.images.folder import ImageFolder
from distill.methods.dalr import experiment as dalr
from distill.methods.dalr.model import sentence_encoder
from distill.methods.dalr.sts import Sts, read_sts
from distill.methods.dasd import experiment as dasd
from distill.methods.dasd.translation import translate
from distill.methods.examples import Example, read_examples, warn_of_seen
from distill.methods.searches import among_captions
from distill.methods.settings import PRESETS, DalrSettings, DasdSettings
from distill.methods.study import MethodStudy
from distill.methods.training import claim, read_method
from distill.metrics.estimates import estimate
from distill.sources.opening import open_source
from distill.sources.source import Source
from distill.sources.split_names import Purpose
from distill.teacher.vllm.urls import base_urls
from distill.training.folder import METHOD_RECORD, cache_beside

Flags = Mapping[str, Any]
Models = dict[str, dict[str, Any]]  # by model, then by measure: its `value` and `interval`


def dalr_train(source: str, out: Path, preset: str, sts: Sequence[Path], flags: Flags) -> Models:
    settings, tests = DalrSettings.parse(_settings("dalr", preset, flags), "Wrong option"), _tests(sts)
    (experiment := _dalr(source, out, settings, tests, flags)).train(out, {})
    models = {"untrained": sentence_encoder(settings), "trained": dalr.load_sentence_model(str(out))}
    return {name: _dalr_figures(model, experiment.held_out, tests) for name, model in models.items()}


def dalr_evaluate(model: str, source: str | None, sts: Sequence[Path], flags: Flags) -> Models:
    examples, tests = read_examples(_source(source, flags, "evaluation"), "needed") if source else [], _tests(sts)
    warn_of_seen(Path(model), examples)
    return {model: _dalr_figures(dalr.load_sentence_model(model), examples, tests)}


def dalr_study(source: str, out: Path, preset: str, seeds: list[int], sts: Sequence[Path], flags: Flags) -> MethodStudy:
    settings = DalrSettings.parse(_settings("dalr", preset, flags), "Wrong option")
    experiment = _dalr(source, out, settings, _tests(sts), flags)
    if not experiment.search.asked:
        raise UsageError("A study needs held-out images that have several captions each.")
    return MethodStudy(out, list(dalr.ARMS), seeds, experiment, dalr.ARMS)


def dasd_train(source: str, out: Path, preset: str, flags: Flags) -> Models:
    (experiment := _dasd(source, out, preset, flags)).train(out, {})
    if not experiment.held_out:
        log.warning("There is no recall, since no pair is held out: the source is small, or was trained on already.")
    return experiment.evaluation(out) if experiment.held_out else {}


def dasd_evaluate(model: Path, source: str, flags: Flags) -> Models:
    frozen = load_encoder(_of_dasd(model)["model"])
    examples = _parallel(read_examples(_source(source, flags, "evaluation", require_images=False), "optional"))
    warn_of_seen(model, examples)
    queries, english = [each.query for each in examples], [each.candidate for each in examples]
    with StoredVectors(cache_beside(model), frozen) as stored:
        stored.make(queries + english, visible=True)
        return dasd.compare(model, examples, stored.read(queries), {"English": (english, stored.read(english))})


def dasd_study(source: str, out: Path, preset: str, seeds: list[int], flags: Flags) -> MethodStudy:
    if flags["start"]:
        raise UsageError("The study is of stage 1, since its arms differ from the first step. Leave out --from.")
    return MethodStudy(out, list(dasd.ARMS), seeds, _dasd(source, out, preset, flags), dasd.ARMS)


def _dalr(name: str, out: Path, settings: DalrSettings, tests: Mapping[str, Sts], flags: Flags) -> dalr.DalrExperiment:
    source, texts, column = _source(name, flags, "training"), list[str](), flags["text_column"]
    if flags["text"] and Path(flags["text"]).suffix.lower() == ".txt" and not column:
        texts = [line.strip() for line in read_text(Path(flags["text"])).split("\n")]
    elif flags["text"]:
        columns = {"qry": column, "pos_text": column, "qry_image_path": "", "pos_image_path": ""} if column else None
        plain = open_source(flags["text"], None, None, None, columns, purpose="training", require_images=False)
        texts = [text for example in read_examples(plain, "optional") for text in example[:2] if isinstance(text, str)]
    if not (texts := list(dict.fromkeys(filter(None, texts)))) and (flags["text"] or column):
        raise UsageError("--text holds no text." if flags["text"] else "--text-column needs --text.")
    dev, examples = flags["dev"] and read_sts(flags["dev"]), read_examples(source, "needed")
    experiment = dalr.DalrExperiment(settings, examples, ImageFolder(source.image_root), out, texts, dev, tests)
    claim(out)
    return experiment


def _dasd(name: str, out: Path, preset: str, flags: Flags) -> dasd.DasdExperiment:
    start, language = flags["start"], flags["translate_to"]
    values = _settings("dasd stage 2" if start else "dasd", preset, flags)
    if start and flags["model"]:
        raise UsageError("Stage 2 keeps the model of --from. Leave out --model.")
    if start and (_of_dasd(start)["image_encoder"] is None) != (preset == "paper") and not flags["config"]:
        raise UsageError(f"{start} was not trained with --preset {preset}. Give the same preset as for stage 1.")
    if start:  # what shapes the network stays as it was
        values |= {
            key: value for key, value in _of_dasd(start).items() if key in ("model", "words", "static", "max_tokens")
        }
    if not language and (flags["translator"] or flags["endpoint"]):
        raise UsageError("--translator and --endpoint need --translate-to LANGUAGE.")
    try:
        urls = base_urls(tuple(flags["endpoint"] or ()))
    except ValueError as error:
        raise UsageError(f"--endpoint: {error}.") from None
    settings, source = (
        DasdSettings.parse(values, "Wrong option"),
        _source(name, flags, "training", require_images=bool(start or language)),
    )
    # Captions of one image are held out together in both stages, so that stage 2 is tested on none of stage 1's.
    examples = read_examples(source, "needed" if start or (language and source.has_images) else "optional")
    examples = examples if language else _parallel(examples)
    claim(out)
    if language:
        has_begun = any(out.glob(f"**/{METHOD_RECORD}"))  # then one more translation would change its data
        found = translate([each.caption for each in examples], language, flags["translator"], urls, out, has_begun)
        examples = [
            Example(found[each.caption], each.caption, each.picture) for each in examples if each.caption in found
        ]
    return dasd.DasdExperiment(settings, examples, ImageFolder(source.image_root), out, start)


def _parallel(examples: list[Example]) -> list[Example]:
    if lacking := next((each for each in examples if not (each.query and each.candidate)), None):
        raise UsageError(
            f"DASD needs qry in the new language and pos_text in English, and {lacking.caption[:60]!r} has no "
            "counterpart. To translate English captions, give --translate-to LANGUAGE."
        )
    return examples


def _of_dasd(folder: Path) -> dict[str, Any]:
    if (record := read_method(folder))["method"] != "dasd":
        raise UsageError(f"{folder} is not a model of DASD.")
    return record


def _settings(method: str, preset: str, flags: Flags) -> dict[str, Any]:
    named = flags.keys() & {"model", "steps", "batch_size", "learning_rate", "limit", "held_out", "seed"}
    values = PRESETS[method][preset] | (read_toml(flags["config"]) if flags["config"] else {})
    values |= {name: flags[name] for name in named if flags[name] is not None}
    is_folder = isinstance(values.get("model"), str) and Path(values["model"]).expanduser().is_dir()
    return values | ({"model": str(Path(values["model"]).expanduser().resolve())} if is_folder else {})


def _source(name: str, flags: Flags, purpose: Purpose, require_images: bool = True) -> Source:
    options = flags["subsets"], flags["split"], flags["images"], flags["columns"]
    return open_source(name, *options, purpose=purpose, require_images=require_images)


def _tests(paths: Sequence[Path]) -> dict[str, Sts]:
    return {str(path): read_sts(path) for path in paths}


def _dalr_figures(model: Any, examples: Sequence[Example], tests: Mapping[str, Sts]) -> dict[str, Any]:
    hits, figures = dalr.measure(model, examples, tests)
    if examples and not len(hits):
        log.warning("There is no Recall@1, which needs images with several captions each.")
    recall = {"recall_at_1": estimate(hits, among_captions(examples).queries)} if len(hits) else {}
    return recall | {name: {"value": value, "interval": None} for name, value in figures.items()}
