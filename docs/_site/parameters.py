"""A Griffe extension that runs after `unpack_typeddict`."""

import griffe


class DropEmptyParameters(griffe.Extension):
    """Unpacking `**options` lists each key, even one that `Keyword Args` goes on to describe."""

    def on_function(self, *, func, **_):
        for section in func.docstring.parsed if func.docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                section.value = [each for each in section.value if each.description]
