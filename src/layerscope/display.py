"""Lets a value show itself in a notebook, without depending on the code that makes its HTML."""

import layerscope


class ShownInNotebooks:
    def _repr_html_(self) -> str:
        return layerscope.to_html(self)
