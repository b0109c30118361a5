import re
from html.parser import HTMLParser

import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import GceWarning, InputError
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

    @property
    def words(self):
        return " ".join(" ".join(self.text).split())


def page_of(model, tmp_path, **options):
    gce.inspect(model, html=tmp_path / "page.html", **options)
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


@pytest.mark.parametrize("family", ["vectors", "statistics", "temporal"])
def test_every_section_shows_names_as_text(tmp_path, family):
    rows = pd.DataFrame({"a": [*range(5)] * 20, "b": list("xy") * 50, "t": range(100)})
    options = {
        "vectors": {"method": "spectral"},
        "statistics": {"label": "y", "fold_by": "t"},
        "temporal": {"label": "y", "time_column": "t"},
    }[family]
    model = gce.fit(rows.assign(y=rows["a"] > 2), "a,b", features=family, **options)
    page = page_of(model, tmp_path, labels=pd.DataFrame({"key": range(5), "text": HOSTILE}))
    assert set(HOSTILE) <= set(page.text)
    assert not {"script", "img"} & set(page.tags)


def test_labels_must_have_a_column_and_a_page(tmp_path):
    model = gce.fit(pd.DataFrame({"a": [1, 2, 3], "b": [1, 2, 2]}), "a,b", method="spectral")
    labels = pd.DataFrame({"key": [1, 2, 3], "text": list("pqr")})
    with pytest.warns(GceWarning, match="taken to be for 'a'"):
        page_of(model, tmp_path, labels=labels)
    with pytest.raises(InputError, match="fit both 'a' and 'b'"):
        page_of(model, tmp_path, labels=labels[:2])
    with pytest.warns(GceWarning, match="Add --html"):
        gce.inspect(model, labels={"a": labels})


@pytest.mark.parametrize(
    ("high", "low", "expected"),
    [
        (1, 0, r"y is 1\. .*highest[a-z ]+ top \S+ 100.0% 60 .*lowest[a-z ]+ bottom \S+ 0.0% 40"),
        (
            2.5,
            0.5,
            r"mean of y\. .*highest[a-z ]+ top \S+ 2.5 60 .*lowest[a-z ]+ bottom \S+ 0.5 40",
        ),
        ("p", "q", r"y is q\. .*highest[a-z ]+ bottom \S+ 100.0% 40 "),
    ],
)
def test_the_highest_and_lowest_rates_have_their_counts(tmp_path, high, low, expected):
    rows = pd.DataFrame(
        {
            "a": ["top"] * 60 + ["bottom"] * 40 + ["mixed"] * 20,
            "y": [high] * 60 + [low] * 40 + [high, {"p": "r", 2.5: 1.5}.get(high, low)] * 10,
        }
    )
    model = gce.fit(rows.reset_index(), "a", features="statistics", label="y", fold_by="index")
    assert re.search(expected, page_of(model, tmp_path).words)


@pytest.mark.parametrize("label", [None, "y"])
def test_a_single_period_has_a_chart(tmp_path, label):
    rows = pd.DataFrame({"a": list("xxyy"), "t": 3, "y": [-1.5, 1.5] * 2})
    model = gce.fit(rows, "a", features="temporal", time_column="t", label=label)
    assert page_of(model, tmp_path).tags.count("polyline") == 2 + bool(label)
