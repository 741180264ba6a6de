"""Reads a page as a person or a browser does."""

import html
import re
from html.parser import HTMLParser


def text_of(page):
    """Without the record in full, which is as the API gives it."""
    markup = re.sub(r'<dl id="record".*?</dl>', "", getattr(page, "text", page), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>|<small", r" \g<0>", markup))).split())


def form_in(page, form_id):
    """What the form sends if nothing is changed."""
    reader = _Fields()
    reader.feed(page.text.partition(f'<form id="{form_id}"')[2].partition("</form>")[0])
    return reader.values


class _Fields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self._select, self._textarea = {}, None, None

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        if tag == "input" and (given["type"] != "checkbox" or "checked" in given):
            self.values[given["name"]] = given.get("value", "on")
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and ("selected" in given or self._select not in self.values):
            self.values[self._select] = given["value"]
        elif tag == "textarea":
            self._textarea = given["name"]
            self.values[self._textarea] = ""

    def handle_data(self, data):
        if self._textarea:
            self.values[self._textarea] += data

    def handle_endtag(self, tag):
        self._textarea = None
