"""Parser for the HTML report."""

from html.parser import HTMLParser


class ParsedPage(HTMLParser):
    """The tag names, title attributes and section texts of a self-contained HTML page.

    `sections` maps the id of each <section> to its text. Text before the first section has the
    key None. Parsing fails on a `src` or `href` attribute.
    """

    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.titles = []
        self.sections = {}
        self._section_id = None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert not {"src", "href"} & attributes.keys()
        self.tags.add(tag)
        if title := attributes.get("title"):
            self.titles.append(title)
        if tag == "section":
            self._section_id = attributes["id"]

    def handle_data(self, data):
        self.sections[self._section_id] = self.sections.get(self._section_id, "") + data
