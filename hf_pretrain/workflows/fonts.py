"""Finding the fonts that can draw a plot's labels."""

import logging
import unicodedata
from importlib.metadata import distributions

from ..errors import InputError

logger = logging.getLogger(__name__)

# The `cjk` extra installs this package.
_CJK_PACKAGE = "noto-cjk-sans-otc"
# Unicode gives these widths to the characters of East Asian character sets: wide, full, half and ambiguous.
_EAST_ASIAN_WIDTHS = ("W", "F", "H", "A")


def font_families(text: str) -> list[str]:
    """Return families that together have every character: the default, and as few of the others as will do.

    Characters that only lack the `cjk` extra give one warning, and are drawn as boxes. Any others are refused.
    """
    from matplotlib import font_manager

    default_font = font_manager.findfont(font_manager.FontProperties())
    packaged_fonts = _packaged_cjk_fonts()
    system_fonts = sorted(font_manager.findSystemFonts())
    families, missing = _choose_fonts(text, [str(default_font), *packaged_fonts, *system_fonts])
    for character in missing:
        if packaged_fonts or unicodedata.east_asian_width(character) not in _EAST_ASIAN_WIDTHS:
            raise InputError(
                f"No font on this machine has {character!r}. Install one, or write .svg, whose viewer draws the text."
            )
    if missing:
        logger.warning(
            f"No font on this machine has {missing[0]!r}, so {len(missing):,} character(s) are drawn as boxes. "
            'For Chinese, Japanese and Korean, run: pip install "hf-pretrain[cjk]". '
            "Or write .svg, whose viewer draws the text."
        )
    return families or ["sans-serif"]


def _packaged_cjk_fonts() -> list[str]:
    """Return the paths of the `cjk` extra's fonts, if it is installed. None of its code is imported."""
    paths = []
    for distribution in distributions(name=_CJK_PACKAGE):
        files = distribution.files or []
        paths += [str(file.locate()) for file in files if "SansCJK" in file.name]
    return paths


def _choose_fonts(text: str, paths: list[str]) -> tuple[list[str], list[str]]:
    """Give matplotlib each font that adds a character of `text`. Return their families, and the characters left."""
    from matplotlib import font_manager

    families = []
    missing_codes = set(map(ord, text))
    for path in paths:
        try:
            font = font_manager.get_font(path)
            added_codes = missing_codes & font.get_charmap().keys()
            if added_codes:
                font_manager.fontManager.addfont(path)
                missing_codes -= added_codes
                families.append(font.family_name)
        except RuntimeError:
            continue  # Matplotlib cannot use some fonts, such as those of bitmaps.
        if not missing_codes:
            break
    return families, [chr(code) for code in sorted(missing_codes)]
