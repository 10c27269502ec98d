"""What MkDocs needs to render the pages, and `Posterior`, as they are written."""

import re
from copy import copy

import griffe


def on_page_content(html, **_):
    """In a table, GitHub wants a bar in code escaped, and Python-Markdown keeps the backslash."""
    return re.sub(r"<t[dh]\b.*?</t[dh]>", lambda cell: cell[0].replace("\\|", "|"), html)


class AssignedMethods(griffe.Extension):
    """Documents `predict = prediction.predict` in a class as the method that it is."""

    def on_package(self, *, pkg, **_):
        owner = pkg["posterior.posterior.Posterior"]
        for name, member in list(owner.attributes.items()):
            value = member.value
            is_property = isinstance(value, griffe.ExprCall) and str(value.function) == "property"
            source = value.arguments[0] if is_property else value
            if name.startswith("_") or not isinstance(source, griffe.ExprAttribute):
                continue
            function = pkg.modules_collection[source.canonical_path]
            if is_property:
                member.docstring, member.value = function.docstring, None
                member.labels = {"property"}
                continue
            parameters = [copy(each) for each in function.parameters]
            parameters[0].name = "self"
            method = griffe.Function(
                name,
                parameters=griffe.Parameters(*parameters),
                returns=function.returns,
                docstring=function.docstring,
                lineno=member.lineno,
            )
            owner.set_member(name, method)
