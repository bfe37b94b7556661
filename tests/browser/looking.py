import os
from pathlib import Path

_OFF_SCREEN = """[...document.querySelectorAll("body *")].filter((each) => {
  const box = each.getBoundingClientRect();
  const spills = each.matches("td, dd, section") && each.scrollWidth > each.clientWidth + 1;
  return spills || (box.width && (box.left < 0 || box.right > innerWidth));
}).map((each) => each.outerHTML.slice(0, 200))"""


def item(page, name, text):
    return page.locator(f"#{name} > li", has_text=text).first


def tab(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


def queue_row(page, path):
    return page.locator(f'#queues > tr[data-key="{path}"]')


def total(page, name):
    return page.locator(".tile", has_text=name)


async def assert_fits_every_screen(page, name):
    """SCREENSHOTS=FOLDER keeps a picture of each."""
    colours = set()
    for width in (390, 800, 1280):
        await page.set_viewport_size({"width": width, "height": 800})
        for scheme in ("dark", "light"):
            await page.emulate_media(color_scheme=scheme)
            colours.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
            if folder := os.environ.get("SCREENSHOTS"):
                await page.screenshot(path=Path(folder) / f"{name}-{width}-{scheme}.png", full_page=True)
        assert not (off_screen := await page.evaluate(_OFF_SCREEN)), (width, off_screen)
    assert len(colours) == 2
