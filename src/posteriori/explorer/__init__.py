"""Interactive pages in the browser. Only `server` and `figures` need Bokeh."""
