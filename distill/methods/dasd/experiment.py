"""Training DASD on parallel text (stage 1) and then with images (stage 2), and measuring it."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from distill.core.errors import UsageError, log
from distill.core.ids import digest
from distill.encoders.frozen import Vectors, load_encoder
from distill.encoders.loading import loading, weights_digest
from distill.encoders.stored import Content, StoredVectors
from distill.images.folder import ImageFolder
from distill.methods.dasd.model import Dasd, load_tower
from distill.methods.dasd.objective import DISENTANGLING, TERMS, Step, discriminator
from distill.methods.dasd.sentence_module import DasdEncoder
from distill.methods.examples import Example, by_image, caption_keys, split, unseen
from distill.methods.searches import across
from distill.methods.settings import DasdSettings
from distill.methods.training import MethodLoop, Training, weighted
from distill.metrics.estimates import Queries, estimate
from distill.metrics.recall import RECALLS, Floats
from distill.runtime.devices import device_with_room
from distill.runtime.workers import batched
from distill.training.batches import batch_order
from distill.training.loop import rate_share
from distill.training.seen import read_seen

ARMS: dict[str, dict[str, Any]] = {
    "full": {},
    "static": {"static": True},
    "no-disentangling": {"without": DISENTANGLING},
}

_WARMUP, _DISCRIMINATOR_RATE, _FITTED_ON = 0.1, 1e-4, 5000


class DasdExperiment:
    """An example's `query` is in the new language, and its `candidate` in English. With `start`, it is stage 2."""

    def __init__(
        self, settings: DasdSettings, examples: Sequence[Example], images: ImageFolder, store: Path, start: Path | None
    ) -> None:
        self._settings, self._images, self._store, self._start = settings, images, store, start
        earlier = [read_seen(start)] if start else []
        if earlier and earlier[0] is None:
            log.warning("%s has no record of its captions, so it may have been trained on the held-out ones.", start)
        self._training, held_out = split(examples, settings, *earlier)
        self._seen_keys = [caption_keys(self._training), *earlier]
        self.held_out = unseen(held_out, self._seen_keys[0])  # two images may have the same caption
        self.search = across(self.held_out, *([each[side] for each in self.held_out] for side in (0, 1)))
        start_id = start and weights_digest(DasdEncoder.load(str(start)))
        self._data = digest("dasd", [(*each[:2], by_image(each)) for each in self._training], start_id)
        self.evaluation_id = digest("dasd search", [each[:2] for each in self.held_out])
        self._encoder = cache(load_encoder)

    def check(self, out: Path, changes: Mapping[str, Any]) -> Training:
        return Training("dasd", self._settings.changed(changes), self._data, out, TERMS, self._seen_keys)

    def train(self, out: Path, changes: Mapping[str, Any]) -> None:
        if (training := self.check(out, changes)).saved == out:
            return log.info("%s is trained already.", out)
        settings, examples = self._settings.changed(changes), self._training
        with training.started():
            targets = {"r_S": self._english(examples), **({"r_V": self._seen(examples)} if self._start else {})}
            torch.manual_seed(settings.seed)  # whether or not an encoder had to be loaded
            encoder = DasdEncoder.load(str(self._start)) if self._start else _untrained(settings)
            if (width := targets["r_S"].shape[1]) != encoder.network.out_width:
                raise UsageError(
                    f"{settings.model} gives vectors of {width}, and its tower of {encoder.network.out_width}."
                )
            order = batch_order([""] * len(examples), settings.batch_size, settings.seed)
            batches = (
                {"tokens": encoder.preprocess([examples[row].query for row in rows])}
                | {name: torch.from_numpy(vectors[rows]) for name, vectors in targets.items()}
                for rows in islice(order, training.first_step, settings.steps)
            )
            _DasdLoop(encoder, batches, training, settings, [each.query for each in examples]).fit(training.saved)

    def measure(self, folder: Path) -> tuple[Floats, dict[str, float]]:
        encoder = DasdEncoder.load(str(folder)).to(device_with_room())
        found, english = encoder.features([each.query for each in self.held_out]), self._english(self.held_out)
        hits, figures = self.search.measured(found["r_T"], english)["recall_at_1"], {}
        if "f_sa" in found:  # the probe: how well a linear map finds the English vector from each feature
            fitted_on = self._training[:_FITTED_ON]
            known, wanted = encoder.features([each.query for each in fitted_on]), self._english(fitted_on)
            shuffled = np.random.RandomState(0).permutation(wanted)
            for name, feature, targets in (
                ("f_sa", "f_sa", wanted),
                ("f_sr", "f_sr", wanted),
                ("chance", "f_sa", shuffled),
            ):
                guessed = ridge(known[feature], targets, found[feature])
                figures[f"probe R², {name}"] = float(
                    1 - ((guessed - english) ** 2).sum() / english.var(axis=0).sum() / len(english)
                )
                figures[f"probe Recall@1, {name}"] = float(self.search.measured(guessed, english)["recall_at_1"].mean())
        return hits, figures

    def evaluation(self, folder: Path) -> dict[str, Any]:
        queries = [each.query for each in self.held_out]
        targets = {"English": ([each.candidate for each in self.held_out], self._english(self.held_out))}
        if self._start:
            targets["images"] = list(map(by_image, self.held_out)), self._seen(self.held_out)
        return compare(folder, self.held_out, self._vectors(self._settings.model, queries), targets)

    def _vectors(self, name: str, contents: Sequence[Content]) -> Vectors:
        with StoredVectors(self._store, self._encoder(name), self._images) as stored:
            stored.make(contents, visible=True)
            return stored.read(contents)

    def _english(self, examples: Sequence[Example]) -> Vectors:
        return self._vectors(self._settings.model, [each.candidate for each in examples])

    def _seen(self, examples: Sequence[Example]) -> Vectors:
        """The images' vectors, in the frozen model's space."""
        name = self._settings.image_encoder or self._settings.model
        vectors = self._vectors(name, [each.picture for each in examples if each.picture])
        return vectors if name == self._settings.model else ridge(*self._image_map, vectors)

    @cached_property
    def _image_map(self) -> tuple[Vectors, Vectors]:
        """Each image once, with the mean of its captions, so that leaving one out leaves out an image."""
        _, firsts, images = np.unique(list(map(by_image, self._training)), return_index=True, return_inverse=True)
        english = self._english(self._training)
        np.add.at(sums := np.zeros((len(firsts), english.shape[1]), np.float32), images, english)
        pictures = [picture for at in firsts if (picture := self._training[at].picture)]
        sums /= np.bincount(images)[:, None]
        return self._vectors(str(self._settings.image_encoder), pictures), sums


def _untrained(settings: DasdSettings) -> DasdEncoder:
    with loading(settings.words):
        tokenizer, table = (
            AutoTokenizer.from_pretrained(settings.words),
            AutoModel.from_pretrained(settings.words).get_input_embeddings().weight,
        )
    return DasdEncoder(Dasd(load_tower(settings.model), table.float(), settings.static), tokenizer, settings.max_tokens)


class _DasdLoop(MethodLoop):
    def __init__(
        self, encoder: DasdEncoder, batches: Any, training: Training, settings: DasdSettings, texts: list[str]
    ) -> None:
        network, self._settings, self._encoder = encoder.network, settings, encoder
        ids = {
            each for batch in batched(texts, 4096) for each in encoder.preprocess(batch)["input_ids"].unique().tolist()
        }
        network.words.train_rows(sorted(ids))
        parts = {"network": network, "F": discriminator(network.out_width + network.tower.config.hidden_size)}
        super().__init__(torch.nn.ModuleDict(parts), batches, settings.steps, training, max_grad_norm=0)

    def terms(self, model: Any, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        found, without = model["network"](**inputs["tokens"]), set(self._settings.without)
        without |= {*(() if "r_V" in inputs else ["cross_modal"]), *(() if "f_sa" in found else DISENTANGLING)}
        given = found["r_T"], found.get("f_sr"), found.get("f_sa"), inputs["r_S"], inputs.get("r_V")
        return weighted(TERMS, Step(*given, model["F"], self._settings.adversarial_weight), without)

    def create_optimizer(self, *_: Any) -> Any:
        """The discriminator's group amounts to an Adam of its own: it has no schedule, decay or clipping."""
        trained = [each for each in self.model["network"].parameters() if each.requires_grad]
        main = {"lr": self._settings.learning_rate, "betas": (0.9, 0.98)}
        groups = [
            {
                "params": [each for each in trained if each.dim() > 1],
                "weight_decay": self._settings.weight_decay,
                **main,
            },
            {"params": [each for each in trained if each.dim() == 1], **main},
            {"params": list(self.model["F"].parameters()), "lr": _DISCRIMINATOR_RATE},
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        self.optimizer.register_step_pre_hook(lambda *_: self._clip(trained))
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        shares = [lambda step: rate_share(step, num_training_steps, _WARMUP)] * 2 + [lambda _: 1.0]
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, shares)
        return self.lr_scheduler

    def save_result(self) -> None:
        self._encoder.network.words.merge_rows()
        self._encoder.save(str(self._out))

    def _clip(self, parameters: list[torch.Tensor]) -> None:
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)


def ridge(known: Vectors, targets: Vectors, asked: Vectors) -> Vectors:
    """Ridge regression on standardised inputs, with its penalty chosen by leave-one-out error on the `known`."""
    from sklearn.linear_model import RidgeCV

    mean, spread = known.mean(axis=0), known.std(axis=0).clip(min=1e-6)
    fitted = RidgeCV(np.logspace(0, 5, 11)).fit((known - mean) / spread, targets)
    return np.asarray(fitted.predict((asked - mean) / spread), np.float32)


def compare(
    folder: Path, examples: Sequence[Example], untrained: Vectors, targets: Mapping[str, tuple[list[str], Vectors]]
) -> dict[str, Any]:
    """The recalls of the trained model, and of the frozen one when it is given the new language as it is."""
    trained = DasdEncoder.load(str(folder)).to(device_with_room())
    models = {"untrained": untrained, "trained": trained.features([each.query for each in examples])["r_T"]}
    return {
        f"{model}, {name}": recalls(examples, models[model], *target)
        for name, target in targets.items()
        for model in models
    }


def recalls(
    examples: Sequence[Example], vectors: Vectors, targets: Sequence[str], target_vectors: Vectors
) -> dict[str, Any]:
    """Recall@1, 5 and 10 both ways, among the distinct queries and targets, and the mean of the six."""
    queries = [each.query for each in examples]
    to, back = across(examples, queries, targets), across(examples, targets, queries)
    if not (to.asked and back.asked):
        log.warning("There is no recall, since no query has a wrong answer to choose.")
        return {}
    ways = {"to": (to, to.measured(vectors, target_vectors)), "from": (back, back.measured(target_vectors, vectors))}
    found = {
        f"{way}_{name}": estimate(own[name], search.queries) for way, (search, own) in ways.items() for name in RECALLS
    }
    means = np.concatenate([np.mean([own[name] for name in RECALLS], axis=0) for _, own in ways.values()])
    both = Queries([*to.queries.groups, *back.queries.groups], [0] * len(to.asked) + [1] * len(back.asked))
    return found | {"mean_recall": estimate(means, both)}
