"""Render the pages. They have no script, load nothing, and escape every value."""

from __future__ import annotations

import re
from importlib import resources

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import families
from gce_spark._inspect.drift import Drift
from gce_spark._inspect.profiles import profile_section
from gce_spark._inspect.text import facts, source_text
from gce_spark._model.record import ModelRecord
from gce_spark._values.value_names import ValueNames, shorten


def render(model: ModelRecord, value_names: ValueNames) -> str:
    own = (family.render(model, value_names) for family in reversed(families(model.parts)))
    views = filter(None, [profile_section(model, value_names), *own])
    sections = [_template(name).render(variables, model=model) for name, variables in views]
    return _template("_inspect/page.html").render(
        title=f"model {model.id[:8]}",
        facts=facts(model),
        headings=re.findall(r'<h2 id="(\w+)">([^<]+)', "".join(sections)),
        sections=sections,
    )


def render_drift(
    drift: Drift, model: ModelRecord, counts: CountsRecord, value_names: ValueNames
) -> str:
    new_rows = f"{counts.rows:,}, from {source_text(counts.info['source'])}"
    return _template("_inspect/drift.html").render(
        title=f"drift from model {model.id[:8]}",
        facts={"new rows": new_rows, **facts(model)},
        drift=drift,
        value_names=value_names,
        rows=drift.table.to_dict("records"),
    )


def _template(name: str) -> Template:
    environment = Environment(
        loader=FunctionLoader(
            lambda n: resources.files("gce_spark").joinpath(n).read_text("utf-8")
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["shorten"] = shorten
    environment.filters["colour"] = _colour
    return environment.get_template(name)


def _colour(group: int) -> str:
    """Hues a golden angle apart, so that neighbouring numbers look different."""
    return "#8a93a3" if group < 0 else f"hsl({group * 137.5 % 360:.0f} 58% 48%)"
