"""Render the page. It has no script, loads nothing, and escapes every value."""

from __future__ import annotations

from importlib import resources

from jinja2 import Environment, StrictUndefined

from gce_spark._inspect import views
from gce_spark._inspect.text import SIGNAL, facts, signals
from gce_spark._model.record import ModelRecord


def render(model: ModelRecord) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["colour"] = _colour
    template = resources.files("gce_spark._inspect").joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        model=model,
        facts=facts(model),
        columns=[views.column_view(model, at) for at in range(len(model.matrices))],
        signals=signals(model).to_dict("records"),
        signal_note=SIGNAL,
        heat_map=views.heat_map(model),
        super_nodes=views.super_nodes(model),
        losses=model.info["training"].get("losses", []),
        views=views,
    )


def _colour(group: int) -> str:
    """Hues a golden angle apart, so that neighbouring numbers look different."""
    return "#8a93a3" if group < 0 else f"hsl({group * 137.5 % 360:.0f} 58% 48%)"
