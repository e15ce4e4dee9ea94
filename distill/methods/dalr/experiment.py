"""Training DALR on captioned images and plain text, and measuring a sentence encoder."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers import TrainerCallback

from distill.core.errors import UsageError, log
from distill.core.files import replacing
from distill.core.ids import digest
from distill.encoders.frozen import load_encoder
from distill.encoders.loading import loading
from distill.encoders.stored import Content, StoredVectors
from distill.images.folder import ImageFolder
from distill.methods.dalr.model import Dalr
from distill.methods.dalr.objective import TERMS
from distill.methods.dalr.sts import Sts
from distill.methods.examples import Example, by_image, caption_keys, split
from distill.methods.searches import among_captions
from distill.methods.settings import DalrSettings
from distill.methods.training import MethodLoop, Training, weighted
from distill.metrics.recall import Floats
from distill.training.batches import batch_order

ARMS: dict[str, dict[str, Any]] = {
    "full": {},
    "no-intra-modal": {"without": ("ranking", "intra_modal")},
    "eq11-as-printed": {"sabotage": "eq11_as_printed"},
    "random-ranking": {"sabotage": "random_ranking"},
    "shuffled-images": {"sabotage": "shuffled_images"},
    "simcse": {"margin": 0, "without": tuple(TERMS)[1:]},
    "mcse": {"margin": 0, "without": tuple(TERMS)[2:]},
}


class DalrExperiment:
    def __init__(
        self,
        settings: DalrSettings,
        examples: Sequence[Example],
        images: ImageFolder,
        store: Path,
        texts: Sequence[str] = (),
        dev: Sts | None = None,
        tests: Mapping[str, Sts] = {},
    ) -> None:
        """The teachers' vectors go into `store`. Without `texts`, the captions serve as plain text too."""
        self._settings, self._images, self._store, self._dev, self._tests = settings, images, store, dev, tests
        training, self.held_out = split(examples, settings)
        self.search, self._seen = among_captions(self.held_out), caption_keys(training)
        groups = defaultdict(list)
        for example in training:
            groups[by_image(example)].append(example)
        self._groups, unseen = list(groups.values()), {example.caption for example in self.held_out}
        self._texts = [text for text in texts if text not in unseen] or [example.caption for example in training]
        if len(self._texts) < settings.batch_size:
            raise UsageError(f"A batch takes {settings.batch_size} texts, and --text has {len(self._texts)}.")
        plain, paired = len(self._texts) // settings.batch_size, len(training) // settings.batch_size
        self._every = settings.paired_every or max(2, plain // paired)
        self._steps = settings.epochs * (plain + paired) if settings.steps is None else settings.steps
        self._data = digest(
            "dalr", [(each.caption, by_image(each)) for each in training], self._texts, dev and list(dev)
        )
        self.evaluation_id = digest(
            "dalr search", [each.caption for each in self.held_out], {n: list(s) for n, s in tests.items()}
        )
        self._encoder = cache(load_encoder)

    def check(self, out: Path, changes: Mapping[str, Any]) -> Training:
        return Training("dalr", self._settings.changed(changes), self._data, out, TERMS, [self._seen])

    def train(self, out: Path, changes: Mapping[str, Any]) -> None:
        if (training := self.check(out, changes)).saved == out:
            return log.info("%s is trained already.", out)
        settings = self._settings.changed(changes)
        with training.started():
            plan = list(islice(self._plan(settings), self._steps))
            paired = [example for batch in plan for example in batch if example.picture] or self._groups[0]
            vectors = [self._vectors(settings.image_teacher, False, [each.picture for each in paired if each.picture])]
            captions = [example.caption for example in paired]
            vectors += [self._vectors(name, settings.teachers_at_cls, captions) for name in settings.text_teachers]
            torch.manual_seed(settings.seed)  # whether or not a teacher had to be loaded
            model = Dalr(settings, len(next(iter(vectors[0].values()))))
            batches = (_batch(each, model.encoder.tokenizer, vectors, settings) for each in plan[training.first_step :])
            _DalrLoop(model, batches, self._steps, training, settings, self._dev).fit(training.saved)

    def measure(self, folder: Path) -> tuple[Floats, dict[str, float]]:
        return measure(load_sentence_model(str(folder)), self.held_out, self._tests)

    def _plan(self, settings: DalrSettings) -> Iterator[list[Example]]:
        """Each step's examples. A paired batch has each image once, with one of its captions."""
        chance = np.random.RandomState(settings.seed)
        shuffled = chance.permutation(len(self._groups))
        shown = shuffled if settings.sabotage == "shuffled_images" else np.arange(len(self._groups))
        plain, paired = (
            batch_order([""] * len(each), settings.batch_size, settings.seed) for each in (self._texts, self._groups)
        )
        while True:
            for _ in range(self._every - 1):
                yield [Example("", self._texts[number], None) for number in next(plain)]
            groups = [(self._groups[number], self._groups[shown[number]]) for number in next(paired)]
            yield [Example("", own[chance.randint(len(own))].caption, other[0].picture) for own, other in groups]

    def _vectors(self, name: str, at_cls: bool, contents: Sequence[Content]) -> dict[Content, torch.Tensor]:
        with StoredVectors(self._store, self._encoder(name, at_cls), self._images) as stored:
            stored.make(distinct := list(dict.fromkeys(contents)), visible=True)
            return dict(zip(distinct, torch.from_numpy(stored.read(distinct)), strict=True))


def _batch(
    examples: Sequence[Example], tokenizer: Any, vectors: Sequence[Mapping[Any, Any]], settings: DalrSettings
) -> dict[str, Any]:
    captions, options = (
        [each.caption for each in examples],
        {"padding": True, "truncation": True, "return_tensors": "pt"},
    )
    tokens = dict(tokenizer(captions, max_length=settings.max_tokens, split_special_tokens=True, **options))
    if not examples[0].picture:
        return {"tokens": tokens, "images": None, "teachers": []}
    teachers = [torch.stack([by_text[caption] for caption in captions]) for by_text in vectors[1:]]
    return {
        "tokens": tokens,
        "images": torch.stack([vectors[0][each.picture] for each in examples]),
        "teachers": teachers,
    }


class _DalrLoop(MethodLoop):
    def __init__(
        self, model: Dalr, batches: Any, steps: int, training: Training, settings: DalrSettings, dev: Sts | None
    ) -> None:
        super().__init__(model, batches, steps, training, lr_scheduler_type="linear", max_grad_norm=1.0)
        self._settings, self._best = settings, training.out / "best.pt"
        if not training.saved:  # it is from an attempt that left no checkpoint, perhaps with other settings
            self._best.unlink(missing_ok=True)
        if dev:
            self.add_callback(_KeepBest(dev, settings.check_steps, self._best))

    def terms(self, model: Any, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        terms = weighted(
            {"text": TERMS["text"]} if inputs["images"] is None else TERMS,
            step := model(**inputs),
            self._settings.without,
        )
        return terms or {"text": 0 * step.S.sum()}

    def create_optimizer(self, *_: Any) -> Any:
        rates = (
            (self.model.encoder, self._settings.learning_rate),
            (self.model.heads, self._settings.head_learning_rate),
        )
        groups = [
            {"params": [each for each in part.parameters() if each.requires_grad], "lr": rate} for part, rate in rates
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0)
        return self.optimizer

    def save_result(self) -> None:
        if self._best.exists():
            self.model.encoder.load_state_dict(torch.load(self._best, "cpu")["weights"])
        self.model.save(self._out)

    def write_record(self, folder: Path, step: int) -> None:
        super().write_record(folder, step)
        if folder == self._out:
            self._best.unlink(missing_ok=True)


class _KeepBest(TrainerCallback):  # type: ignore[misc]
    """Keeps the weights with the best Spearman so far in a file, where they outlive an interruption."""

    def __init__(self, dev: Sts, every: int, path: Path) -> None:
        self._dev, self._every, self._path = dev, every, path
        self._best = torch.load(path, "cpu")["spearman"] if path.exists() else -2.0

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step == state.max_steps:
            log.info(
                "step %d: Spearman %.4f on --dev", state.global_step, spearman := self._dev.spearman(model.encoder)
            )
            if spearman > self._best:
                self._best = spearman
                with replacing(self._path) as file:
                    torch.save({"spearman": spearman, "weights": model.encoder.state_dict()}, file)


def load_sentence_model(name: str) -> Any:
    with loading(name):
        return SentenceTransformer(name)


def measure(model: Any, examples: Sequence[Example], tests: Mapping[str, Sts]) -> tuple[Floats, dict[str, float]]:
    """For each caption that has another of its image, whether one of those is its nearest. And each file's Spearman."""
    figures = {f"Spearman, {name}": sts.spearman(model) for name, sts in tests.items()}
    if not (search := among_captions(examples)).asked:
        return np.empty(0), figures
    vectors = model.encode([example.caption for example in examples], show_progress_bar=False)
    return search.measured(vectors, vectors)["recall_at_1"], figures
