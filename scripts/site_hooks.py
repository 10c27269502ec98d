"""What MkDocs needs to render the pages as they are written."""

import re


def on_page_content(html, **_):
    """In a table, GitHub wants a bar in code escaped, and Python-Markdown keeps the backslash."""
    return re.sub(r"<t[dh]\b.*?</t[dh]>", lambda cell: cell[0].replace("\\|", "|"), html)
