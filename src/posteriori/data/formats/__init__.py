"""The readers of file formats. Each gives a `Table`; `files` picks one by the content."""
