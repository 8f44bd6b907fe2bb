"""One canonical key for all the ways of writing an answer."""

import math
import re
from decimal import Decimal
from fractions import Fraction

MAX_ANSWER_CHARS = 200

_FULL_WIDTH = ord("\N{FULLWIDTH DIGIT ZERO}") - ord("0")
_SYMBOLS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{MULTIPLICATION SIGN}": r"\times ",
        **{chr(ord(plain) + _FULL_WIDTH): plain for plain in "0123456789.,+-/()"},
        "~": " ",
        "π": r"\pi ",
        "√": r"\sqrt ",
        "∞": r"\infty ",
        "±": r"\pm ",
        "²": "^2",
        "³": "^3",
        "½": r"\frac12",
        "¼": r"\frac14",
        "¾": r"\frac34",
    }
)
_DECORATION = re.compile(
    r"""(\\\\)                              # a matrix's row break, which stays
    | \\?[$%] | [€£¥₹°] | \\[()\[\]] | \\[!,;:]
    | \^\s*(?:\\circ|\{\s*\\circ\s*\})
    | \\(?:left|right|displaystyle|degree)(?![a-zA-Z])""",
    re.VERBOSE,
)
_WIDE_SPACE = re.compile(r"(\\\\)|\\ |\\q?quad(?![a-zA-Z])")
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}")
_TYPESET_UNIT = re.compile(r"(?<=[\d}])\s*\\(?:text|mbox)\s*\{\s*[mgshlL]\s*\}(?:\^\{?[23]\}?)?$")
_ARGUMENT = r"\s*(\{(?:[^{}]|\{[^{}]*\})*\}|\\[a-zA-Z]+|[^\s{}\[\\])"
_FRAC = re.compile(rf"\\frac{_ARGUMENT}{_ARGUMENT}")
_SQRT = re.compile(r"\\sqrt\s*(\d+|[a-zA-Z])")

_DECIMAL = r"(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:[ ]\d{3})+)(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+)"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)\s*(?:
        (?P<whole>\d+)?\s*\\frac\{{\s*(?P<top>-?{_DECIMAL})\s*\}}\{{\s*(?P<bottom>-?{_DECIMAL})\s*\}}
      | (?:(?P<whole_>\d+)\s+)?(?P<top_>{_DECIMAL})\s*/\s*(?P<bottom_>-?{_DECIMAL})
      | (?P<plain>{_DECIMAL})
        (?:[eE](?P<power>[-+]?\d{{1,2}})
          |\s*\\(?:times|cdot)\s*10\^(?:\{{(?P<power_>[-+]?\d{{1,2}})\}}|(?P<digit>\d)))?
    )""",
    re.VERBOSE | re.ASCII,
)
_WORDS = re.compile(r"(?:[^\W\d_]|[ .,/'()-]|(?<=[a-z])\^\{?[23]\}?)*")
_WORD = re.compile(r"[^\W\d_]+")
_ELEMENT = re.compile(r"(,|&|\\\\|[()\[\]]|\\(?:begin|end)\{[a-z]+\})")

# Two letters, or letters that touch the number, are more often a product such as `2xy`.
_SHORT_UNITS = re.compile(
    r"[cmk]m|[km]g|ml|ft|in|yd|mi|lbs?|oz|hrs?|min|sec|ms|mph|kph|sq|cu|[kmgt]b|st|nd|rd|th|of|us"
)
CHANGES_THE_VALUE = re.compile(
    r"""\b(?:(?:hundred|thousand|million|billion|trillion|ten)ths?
    |(?:hundred|thousand|million|billion|trillion|dozen|lakh|crore)s?
    |half|halves|thirds?|fourths?|fifths?|pi|sqrt|root|squared|cubed|factorial
    |sin|cos|tan|log|ln|plus|minus|negative|or|not)\b""",
    re.VERBOSE | re.IGNORECASE,
)


def answer_key(answer: str | float | None) -> Fraction | str | None:
    """The value that all spellings of `answer` share: an exact number, or else tidied text.

    None for no answer, an empty one, or one of over 200 characters. There is no tolerance and no
    algebra: `0.333` is not `1/3`, and `2k+2` is not `2(k+1)`.
    """
    if answer is None:
        return None
    if isinstance(answer, int):
        return Fraction(answer)
    if isinstance(answer, float):
        return Fraction(Decimal(str(answer))) if math.isfinite(answer) else None
    if len(answer) > MAX_ANSWER_CHARS:
        return None
    text = without_markup(answer)
    if text.count("=") <= 1:
        text = re.sub(r"^[a-zA-Z]?\s*(?:=|≈|\\approx)\s*", "", text)
    text = _with_braces(text)
    number = _NUMBER.match(text)
    if number and _is_unit(text[number.end() :]) and (value := _value(number)) is not None:
        return value
    return _text_key(text) or None


def same_answer(a: str | float | None, b: str | float | None) -> bool:
    """Whether two answers have one key. An abstention (None) equals nothing, not even another."""
    key = answer_key(a)
    return key is not None and key == answer_key(b)


def without_markup(answer: str) -> str:
    """`answer` less its LaTeX and Markdown dressing, currency and degree signs and full stop."""
    text = re.sub(r",\\!\s*|\{,\}", ",", answer.translate(_SYMBOLS))
    text = _WIDE_SPACE.sub(lambda found: found[1] or " ", text)
    text = _DECORATION.sub(lambda found: found[1] or "", text)
    text = _TYPESET_UNIT.sub("", text.strip())
    while (unwrapped := _TEXT.sub(r" \1", text)) != text:
        text = unwrapped
    return " ".join(text.split()).strip("*` ").removesuffix(".").strip("*` ")


def _with_braces(text: str) -> str:
    def braced(argument: str) -> str:
        return argument if argument.startswith("{") else f"{{{argument}}}"

    text = re.sub(r"\\[dt]frac", r"\\frac", text)
    text = _SQRT.sub(r"\\sqrt{\1}", text)
    return _FRAC.sub(lambda found: rf"\frac{braced(found[1])}{braced(found[2])}", text)


def _value(number: re.Match[str]) -> Fraction | None:
    def exact(digits: str) -> Fraction:
        return Fraction(Decimal(digits.replace(",", "").replace(" ", "")))

    if number["plain"]:
        power = int(number["power"] or number["power_"] or number["digit"] or 0)
        value = exact(number["plain"]) * Fraction(10) ** power
    else:
        bottom = exact(number["bottom"] or number["bottom_"])
        if not bottom:
            return None
        value = exact(number["top"] or number["top_"]) / bottom
        if whole := number["whole"] or number["whole_"]:
            if not 0 < value < 1:  # A product, not a mixed number.
                return None
            value += int(whole)
    return -value if number["sign"] == "-" else value


def _is_unit(rest: str) -> bool:
    """Whether what follows a number leaves its value alone."""
    if not rest:
        return True
    words = _WORD.findall(rest)
    if not words or not _WORDS.fullmatch(rest) or CHANGES_THE_VALUE.search(rest):
        return False
    if re.search(r"[ (-][b-z](?![^\W\d_])", rest):
        return False
    if _SHORT_UNITS.fullmatch(words[0].lower()):
        return True
    return len(words[0]) > 2 and rest[0] in " /"


def _text_key(text: str) -> str:
    if re.fullmatch(r"\([A-Z]\)", text):
        text = text[1]
    if text.replace(" ", "").isalpha():
        return text.replace(" ", "").lower()
    text = re.sub(r"([_^])\{(\w)\}", r"\1\2", text)
    text = "".join(_element_key(part.strip()) for part in _ELEMENT.split(text))
    # A space between digits stays, so that `1 2` never reads as twelve.
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _element_key(part: str) -> str:
    """One spelling for a number inside a list, tuple, interval or matrix."""
    number = None if re.match(r"0\d|\+", part) else _NUMBER.fullmatch(part)
    value = _value(number) if number else None
    return part if value is None else str(value)
