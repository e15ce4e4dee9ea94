"""Recipes. A recipe is all that shapes the first try at one kind of input, and replies are stored under its hash."""

from distill.annotate.prompts import TEXT_MARKER, Prompt
from distill.annotate.repair import FAULT_NOTES
from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.core.kinds import KINDS
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.schema import Schema
from distill.store.manifest import Manifest, Recipe

# The fields that are hashed. Changing these lists makes every stored run ask the teacher for everything again.
_SAMPLING_FIELDS = {
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty"),
    *("max_tokens", "unit_max_tokens", "thinking_budget_tokens", "detect_repetition"),
}
_IMAGE_FIELDS = {"max_pixels", "min_side_px", "max_aspect_ratio"}


def recipes(prompts: dict[str, Prompt], schema: Schema, teacher: TeacherConfig) -> dict[str, Recipe]:
    """By kind of input. A changed setting asks again only for the kinds whose first try it changes."""
    result = {}
    for kind, prompt in prompts.items():
        first_try = prompt.first_try(teacher.ask)
        parts = {
            "model": teacher.same_as or teacher.weights or teacher.model,
            "prompt": digest("prompt", first_try),
            "schema": digest("schema", [(unit.label, unit.token) for unit in schema.units]),
            "sampling": digest("sampling", teacher.sampling.model_dump(include=_SAMPLING_FIELDS)),
        }
        if teacher.think is not None:  # the parts that are not always there leave other recipes' ids as they are
            parts["thinking"] = digest("thinking", teacher.think, teacher.think and teacher.thinking_prompt)
        if teacher.fields:
            parts["fields"] = digest("fields", teacher.fields)
        if KINDS[kind].images != "none":
            shared = [teacher.image.input_pixels] if KINDS[kind].images == "any" else []
            parts["image"] = digest("image", teacher.image.model_dump(include=_IMAGE_FIELDS), *shared)
        wording = (prompt.system, prompt.user, *prompt.questions, *FAULT_NOTES.values())
        fixed = tuple(piece for text in wording for piece in text.split(TEXT_MARKER) if piece.strip())
        asked = tuple(text.replace(TEXT_MARKER, "{{ text }}") for text in first_try)
        result[kind] = Recipe(id=digest("recipe", parts), parts=parts, prompts=fixed, asked=asked)
    return result


def as_asked(prompts: dict[str, Prompt], earlier: Manifest, ask: str) -> dict[str, Prompt]:
    """With the wording that the folder has on record, even where its templates are lost or now render otherwise."""
    result = dict(prompts)
    for kind, recipe in earlier.recipes.items():
        asked = tuple(text.replace("{{ text }}", TEXT_MARKER) for text in recipe.asked)
        if digest("prompt", prompts[kind].first_try(ask)) != recipe.parts["prompt"]:
            if digest("prompt", asked) != recipe.parts["prompt"]:
                raise UsageError("This folder lacks the templates that it was asked with. Give --prompts once more.")
            wording = {"questions": asked} if ask == "units" else dict(zip(("system", "user"), asked, strict=True))
            result[kind] = prompts[kind].model_copy(update=wording)
    return result


def recipe_changes(earlier: Manifest, manifest: Manifest) -> str:
    kinds_by_part: dict[str, list[str]] = {}
    for kind in filter(earlier.recipes.__contains__, manifest.recipes):  # a new kind has nothing to ask again
        before = earlier.recipes[kind].parts
        for part, value in (dict.fromkeys(before) | manifest.recipes[kind].parts).items():
            if before.get(part) != value:
                name = f"model, from {before.get(part)} to {value}," if part == "model" else part
                kinds_by_part.setdefault(name, []).append(kind)
    return "; ".join(f"{part} for inputs of kind {', '.join(kinds)}" for part, kinds in kinds_by_part.items())
