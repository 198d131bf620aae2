"""A report's page, as a browser would read it."""

from html.parser import HTMLParser

MARKUP = '</style><script>$x$ & "'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts += [text] * (self.tags[-1:] != ["style"])
