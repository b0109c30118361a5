from html.parser import HTMLParser

import pandas as pd
import pytest

import gce_spark as gce
from tests.support import expects

HOSTILE = ["<script>alert(1)</script>", '"><img src=x>', "</title></svg>", "{{ 7 * 7 }}", "&amp;"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text.append(data)


def page_of(model, tmp_path):
    gce.inspect(model, html=tmp_path / "page.html")
    return Page((tmp_path / "page.html").read_text("utf-8"))


def test_values_and_names_stay_text(tmp_path):
    model = gce.fit(pd.DataFrame({HOSTILE[1]: HOSTILE, "b": list("xxyyz")}), [HOSTILE[1], "b"])
    page, summary = page_of(model, tmp_path), Page(model._repr_html_())
    assert set(HOSTILE) <= set(page.text)
    assert HOSTILE[1] in summary.text
    assert not {"script", "img", "link"} & {*page.tags, *summary.tags}
    assert "src" not in page.attributes
    assert [page.tags.count(tag) for tag in ("circle", "rect", "polyline")] == [8, 10, 1]


@pytest.mark.parametrize("method", ["spectral", "word2vec", "entity"])
@expects("change nothing. epochs")
def test_every_method_has_a_page(sales, tmp_path, method):
    model = gce.fit(sales.assign(flat=1), "sku,shop,flat", method=method, label="y", epochs=2)
    assert page_of(model, tmp_path).tags.count("circle") == 43


@expects("is id-like")
def test_a_large_model_shows_its_most_frequent_values(tmp_path):
    rows = pd.DataFrame({"a": [*range(60_000), *["common"] * 5], "b": [*range(60_005)]})
    page = page_of(gce.fit(rows, "a,b", method="spectral", dim=4), tmp_path)
    assert page.tags.count("circle") == 1_000
    assert "common" in page.text
