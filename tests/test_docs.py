import re

from reinlm.settings import PRESETS, SETTINGS, flag
from tests.support import ROOT


def test_the_settings_page_has_every_setting_with_its_default_and_presets():
    rows = re.findall(
        r"^\| `(--[\w-]+)` \|(.*?)\|(.*?)\|(.*?)\|", (ROOT / "docs/settings.md").read_text(), re.M
    )
    shown = {name: [cell.strip() for cell in cells] for name, *cells in rows}
    for name, setting in SETTINGS.items():
        values = [
            setting.default,
            *(PRESETS[preset].get(name, "") for preset in ("quick", "original")),
        ]
        assert shown[flag(name)] == [str(value).lower() for value in values]


def test_every_link_between_pages_leads_to_a_file():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("c*/README.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\(([^)#]+)", page.read_text())
    ]
    assert links
    assert not [link for page, link in links if not (page.parent / link).exists()]
