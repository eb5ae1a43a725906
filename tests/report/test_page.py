import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import pandas as pd
import pytest

from fairkernels.report import plots
from fairkernels.report.page import Page

AWKWARD = ["<b>bold</b> & co", '"><i>', "$10-$20", r"$\frac{$", "{{ 7 * 7 }}", "女性", "_other"]


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(page.render())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())

    def figure_texts(self):
        drawing = ElementTree.fromstring(base64.b64decode(self.sources[0].split(",")[1]))
        return [text.strip().lstrip("\u200b") for text in drawing.itertext()]


def page_with(text):
    page = Page(text, text)
    page.section(text, text)
    page.facts({text: text})
    page.table(pd.DataFrame({text: [text]}), text)
    with plots.style():
        figure, (axes,) = plots.panels()
        plots.curve(axes, [1, 2], [0.1, 0.2], [0.01, 0.02], label=text)
        axes.set_xticks([1], [plots.shorten(text)])
        plots.legend(figure)
    page.figure(figure, text)
    return Parsed(page)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_everywhere(text):
    parsed = page_with(text)
    assert not parsed.tags & {"b", "i", "script", "link"}
    assert parsed.texts.count(text) == 11
    assert parsed.figure_texts().count(text) == 2
    assert [source[:5] for source in parsed.sources] == ["data:"]


def test_control_characters_do_not_break_a_figure():
    assert "a b" in page_with("a\x07b").figure_texts()


def test_cells_and_missing_values(tmp_path):
    page = Page("t")
    page.table(pd.DataFrame({"year": [2018, 123456], "gap": [0.12345, None], "id": ["007", None]}))
    cells = [text for text in Parsed(page).texts if text]
    assert cells[-7:-1] == ["2018", "0.123", "007", "123,456", "–", "–"]
    page.write(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page.render()


def test_the_users_matplotlib_settings_are_left_alone():
    page_with("a")
    assert mpl.rcParams["text.parse_math"] and not mpl.rcParams["axes.grid"]
