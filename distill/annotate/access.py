"""On what terms a run asks its teacher: the price, the limit, the pace, and whether its thinking is needed."""

from distill.annotate.asker import whole_request
from distill.annotate.feeder.jobs import stock_jobs
from distill.annotate.plan import Plan
from distill.core.errors import UsageError, log
from distill.core.teacher_settings import TeacherConfig
from distill.judge.access import Terms
from distill.store.lock import Partition
from distill.store.manifest import Manifest
from distill.store.spending import Purse
from distill.teacher.api import OTHER, VLLM, api_named
from distill.teacher.interface import Access
from distill.teacher.vllm.probe import NO_WHOLE_THINKING


def priced(plan: Plan, teacher: TeacherConfig) -> TeacherConfig:
    """With the price that counts. Raises UsageError for a teacher that must not be asked as planned."""
    config, api = plan.config, api_named(teacher.served_by or OTHER)
    if plan.needs_thinking and api.thinking.returned != "whole":
        returns = "only a summary of it" if api.thinking.returned == "summary" else "none"
        raise UsageError(NO_WHOLE_THINKING.format(f"{api.title} returns {returns}"))
    price = config.price or teacher.price
    is_free = not config.endpoints or (api.name == VLLM and ("max_cost" not in plan.named or config.judge.endpoints))
    if not price and not is_free and config.max_cost is not None:
        raise UsageError(f"--max-cost needs a price, and the list lacks {teacher.model}. Give --price IN,OUT.")
    if price and not config.price:
        log.info("%s is listed at %s. --price IN,OUT sets another price.", teacher.model, price)
    elif not price and api.is_hosted:
        log.warning("The price list lacks %s, so no cost is shown. Give --price IN,OUT.", teacher.model)
    return teacher.model_copy(update={"price": price})


def judges_terms(plan: Plan, teacher: TeacherConfig, purse: Purse) -> Terms:
    config = plan.config
    return Terms(purse, config.judge_price, config.price, teacher, config.endpoints)


def teachers_access(plan: Plan, manifest: Manifest, teacher: TeacherConfig, purse: Purse, terms: Terms) -> Access:
    config, model = plan.config, manifest.recipes["text"].parts["model"]
    account = purse.account("teacher", model, teacher.price)
    if teacher.price:
        recipes = (*manifest.recipes.values(), *manifest.earlier_recipes.values())
        purse.take_up(account, {recipe.id for recipe in recipes if recipe.parts["model"] == model})
    trial = whole_request(stock_jobs()[0], plan.prompts["text"], teacher) if plan.needs_thinking else None
    rpm = config.rpm and config.rpm / Partition.of_text(config.partition).of
    return Access(account, rpm, terms.paces, thinking_trial=trial)
