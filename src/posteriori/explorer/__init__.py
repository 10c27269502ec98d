"""Interactive pages in the browser. Only `server`, `layout` and `figures` need Bokeh."""
