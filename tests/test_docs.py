import re

import pytest
from PIL import Image

from scripts.manual_examples import PAGES, blocks_of, run_block, scratch_folder, with_fresh_results


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda x: x.stem)
def test_the_examples_run(page):
    blocks = blocks_of(page)
    assert len(blocks) == page.read_text("utf-8").count("```python")
    namespace = {"__name__": "__main__"}
    with scratch_folder():
        for block in blocks:
            run_block(block, page, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.stem)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_outputs_and_pictures_are_made_again_and_the_text_stays(tmp_path):
    silent = "```python\nfrom matplotlib.figure import Figure\nx = 6\n```\n"
    printing = "\nText.\n\n```python\nprint(7 * x)\nFigure(figsize=(2, 1))\n```\n"
    stale, fresh = "\n```output\nstale\n```\n", "\n```output\n42\n```\n"
    rest = "\n![A figure](figure.png)\n\n```text\nkept\n```\n"
    page = tmp_path / "page.md"
    for earlier in ("", stale, fresh):
        page.write_text(silent + stale + printing + earlier + rest)
        assert with_fresh_results(page) == silent + printing + fresh + rest
    with Image.open(tmp_path / "figure.png") as picture:
        assert picture.width == 2 * picture.height

    page.write_text(silent + printing)
    with pytest.raises(SystemExit, match="0 pictures follow this example"):
        with_fresh_results(page)
