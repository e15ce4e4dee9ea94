"""The settings of DALR and DASD, and their presets. The defaults are the papers'."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from distill.core.settings import FrozenModel


class MethodSettings(FrozenModel):
    model_config = ConfigDict(allow_inf_nan=False)

    steps: int | None = Field(default=None, ge=0)
    """Updates to make. 0 gives the untrained model."""
    batch_size: int = Field(default=128, ge=2)
    learning_rate: float = Field(gt=0)
    max_tokens: int = Field(ge=4)
    held_out: int = Field(default=1000, ge=0)
    """Images, or English texts, to keep out of training and evaluate on. At most a tenth of the source."""
    limit: int | None = Field(default=None, ge=2)
    """Train on only so many of the others."""
    without: tuple[str, ...] = ()
    """Terms of the objective to leave out."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    save_steps: int = Field(default=500, ge=1)


class DalrSettings(MethodSettings):
    model: str = "google-bert/bert-base-uncased"
    pooling: Literal["cls", "mean"] = "cls"
    trained_layers: int | None = Field(default=None, ge=1)
    """Train only so many of the top layers."""
    image_teacher: str = "openai/clip-vit-base-patch32"
    text_teachers: tuple[str, str] = (
        "princeton-nlp/unsup-simcse-bert-base-uncased",
        "voidism/diffcse-bert-base-uncased-sts",
    )
    """They weigh 0.33 and 0.67."""
    teachers_at_cls: bool = True
    epochs: int = Field(default=4, ge=1)
    """Used where `steps` is not given."""
    paired_every: int | None = Field(default=None, ge=1)
    """Every Nth step has images. By default the plain texts' batches over the paired ones, and at least 2."""
    learning_rate: float = Field(default=2e-5, gt=0)
    head_learning_rate: float = Field(default=2e-5, gt=0)
    max_tokens: int = Field(default=32, ge=4)
    margin: float = Field(default=0.18, ge=0, le=1)
    student_temperature: float = Field(default=0.0225, gt=0)
    """Of the two alignments."""
    check_steps: int = Field(default=125, ge=1)
    """With `--dev`, updates between its checks."""
    sabotage: Literal["eq11_as_printed", "random_ranking", "shuffled_images"] | None = None
    """For the study."""


class DasdSettings(MethodSettings):
    model: str = "openai/clip-vit-base-patch32"
    """The frozen English model."""
    words: str = "google-bert/bert-base-multilingual-cased"
    """The model whose tokenizer and word table read the new language."""
    image_encoder: str | None = None
    """For stage 2, if `model` sees no images. A ridge map carries its vectors into the model's space."""
    steps: int = Field(default=45_000, ge=0)
    learning_rate: float = Field(default=2e-4, gt=0)
    weight_decay: float = Field(default=0.2, ge=0)
    max_tokens: int = Field(default=77, ge=4)
    adversarial_weight: float = Field(default=1.0, ge=0)
    static: bool = False
    """For the study: an ordinary adapter with as many parameters."""


_SMALL: dict[str, Any] = {"batch_size": 32, "save_steps": 100}
_MINILM, _SIGLIP = "sentence-transformers/all-MiniLM-L6-v2", "google/siglip2-base-patch16-224"
_SMALL_DASD = _SMALL | {"model": _MINILM, "image_encoder": _SIGLIP, "adversarial_weight": 0.001, "held_out": 500}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "dalr": {
        "paper": {},
        "small": _SMALL
        | {"model": "distilbert/distilbert-base-uncased", "pooling": "mean", "trained_layers": 2}
        | {"image_teacher": _SIGLIP, "text_teachers": (_MINILM, "sentence-transformers/all-mpnet-base-v2")}
        | {
            "teachers_at_cls": False,
            "steps": 140,
            "paired_every": 2,
            "learning_rate": 1e-4,
            "head_learning_rate": 1e-3,
        },
    },
    "dasd": {"paper": {}, "small": _SMALL_DASD | {"steps": 800, "learning_rate": 2e-3}},
    "dasd stage 2": {
        "paper": {"steps": 7000, "learning_rate": 6e-6},
        "small": _SMALL_DASD | {"steps": 200, "learning_rate": 2e-4},
    },
}
