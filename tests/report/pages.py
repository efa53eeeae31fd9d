"""Reading a report in a test."""

import re
from html import unescape

HOSTILE = (
    "</script></pre></template></title><script>document.title='run'</script>"
    "<img src=x onerror=\"document.title='run'\"> {{ 7*7 }} &amp; $x$ \x1b[31m\u202e"
)
HOSTILE_NAME = "<img src=x onerror=alert(1)> & 'co' $\\frac$"


def sections(html):
    return re.findall(r'<section id="on-([\w-]+)"', html)


def charts(html):
    return re.findall(r'<figure id="figure-([\w-]+)"', html)


def words(html):
    """What a reader sees before touching a control."""
    body = html.partition("<body>")[2].partition("<template")[0].partition("<script")[0]
    return " ".join(unescape(re.sub(r"<[^>]+>", "", body)).split())
