"""`preview --budgets`: one sample under each of several thinking budgets, side by side."""

import shutil
from collections.abc import Mapping, Sequence

from distill.config import Config
from distill.core.errors import UsageError, file_errors, log
from distill.core.money import money
from distill.core.shares import percent
from distill.core.tables import formatted, rate_text
from distill.judge.settings import JudgeSettings
from distill.preview.stage import Preview, preview
from distill.store.folder import REPORT
from distill.store.recording import record_end

_MOST_BUDGETS = 10


@file_errors()
def preview_budgets(
    config: Config, size: int, budgets: Sequence[int | None], judge: JudgeSettings | None
) -> dict[int | None, Preview]:
    """They share a folder. Each budget is a recipe of its own there, so a run finds the replies of the one it takes.

    None is for no thinking. It is added for a teacher that is known to have the switch.
    """
    if config.thinking_budget or len(budgets) > _MOST_BUDGETS:
        raise UsageError(f"--budgets takes at most {_MOST_BUDGETS} budgets, and no --thinking-budget beside it.")
    given, off = config.model_dump(exclude_unset=True), {"thinking": "off"}
    on = {"thinking": config.thinking if config.thinking == "on" else None}
    configs: dict[int | None, Config] = {None: Config.parse(given | off, "Wrong option")}
    if None not in budgets and config.thinking != "off":
        configs.clear()
    for budget in sorted(budget for budget in budgets if budget is not None):
        configs[budget] = Config.parse(given | on | {"thinking_budget": budget}, "Wrong option")
    found: dict[int | None, Preview] = {}

    def ask(budget: int | None, its_config: Config) -> Preview:
        log.info("Without thinking:" if budget is None else f"With a thinking budget of {budget:,} tokens:")
        whole = next((earlier.survey for earlier in found.values()), None)
        result = found[budget] = preview(its_config, size, judge, whole=whole)
        shutil.copyfile(result.folder / REPORT, result.folder / f"report-budget{budget or '-off'}.html")
        if budget and _ignores(budget, result):
            log.warning("The teacher did not think, or not within %d tokens, so this budget has no effect.", budget)
        return result

    *_, result = (ask(*each) for each in configs.items())
    teacher = result.manifest.teacher
    if None not in found and teacher and teacher.think and teacher.model_pattern and not result.plan.needs_thinking:
        ask(None, Config.parse(given | off, "Wrong option"))
    record_end(result.folder, config=result.manifest.config | on | {"thinking_budget": None})  # a run chooses its own
    return dict(sorted(found.items(), key=lambda each: each[0] or 0))


def budgets_text(by_budget: Mapping[int | None, Preview]) -> str:
    figures = [
        {"thinking budget": f"{budget:,}" if budget else "off"} | _figures(result)
        for budget, result in by_budget.items()
    ]
    first = next(iter(by_budget.values()))
    heading = f"== A sample of {first.summary.pairs.read:,} pair(s) of {first.survey.pairs:,}, with 95% intervals"
    note = "A small sample does not fill a server, so a full run may be several times faster than projected."
    if first.support and first.support.withheld:
        note = f"{first.support.withheld}\n{note}"
    return "\n".join(
        [heading, formatted([(name, *(column.get(name, "–") for column in figures)) for name in figures[0]]), note]
    )


def _figures(result: Preview) -> dict[str, str]:
    inputs, tokens, hours = result.summary.inputs, result.summary.tokens.completion, result.projection.get("hours")
    figures = {
        "usable, first try": rate_text(inputs.usable_first_try, inputs.first_tries),
        "usable in the end": rate_text(inputs.usable, inputs.total),
        "thinking hit the budget": percent(inputs.thinking_capped_first_try, inputs.first_tries),
    }
    if result.support and (scored := result.support.inputs).unsupported is not None:
        figures["mean support"] = "–" if scored.mean_support is None else f"{scored.mean_support:.2f}"
        figures["has an unsupported unit"] = rate_text(scored.unsupported, scored.scored)
    cost = result.projection.get("cost")
    return figures | {
        "tokens per usable target": f"{tokens / inputs.usable:,.0f}" if inputs.usable else "–",
        "projected hours": f"{hours.expected:,.2f} ({hours.low:,.2f} to {hours.high:,.2f})" if hours else "–",
        **({"projected cost": f"{money(cost.expected)} ({money(cost.low)} to {money(cost.high)})"} if cost else {}),
    }


def _ignores(budget: int, result: Preview) -> bool:
    replies = [paid.reply for group in result.inputs.values() for side in group for paid in side.history.paid]
    thought = [reply.thinking_tokens or len(reply.thinking.split()) for reply in replies]
    return not any(thought) or max(thought) > 1.1 * budget + 8
