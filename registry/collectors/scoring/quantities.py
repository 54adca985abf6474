"""One mathematical answer as a value and a unit, and what two of them must share to be equal."""

import re
from fractions import Fraction
from typing import NamedTuple, Self

from registry.collectors.scoring.notation import as_latex
from registry.collectors.scoring.numerals import SIZE, in_digits, size_of, words_in_digits
from registry.collectors.scoring.qualifiers import unqualified
from registry.collectors.scoring.units import Unit, leading_unit, respelled

_TEXT = re.compile(r"\\(?:text[a-z]*|mathrm|mathbf|mbox|operatorname) ?\{([^{}]*)\}")
_LAYOUT = {
    r"\\(?:left|right|displaystyle)(?![a-z])|\\!": "",
    r"\{,\}": ",",
    r"\\[,;:]|(?<!\\)\\ |\\q?quad|~|\s+": " ",
    r" ?(?:\^ ?\{ ?\\circ ?\}|\^ ?\\circ|\\degree)": "°",
    r"\\%": "%",
    r"\^\{(?:\\[a-z]+)?\{?(st|nd|rd|th)\}?\}": r"\1",
    r"\\Omega(?<=\d \\Omega)": "Ω",
    r"\\mu ?(?=\\(?:text|mathrm))": "μ",
    r"\\[dt]frac": r"\\frac",
}
_SYMBOLS = str.maketrans(
    {
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "±": r"\pm ",
        "∞": r"\infty ",
        "·": r"\cdot ",
        "≈": r"\approx ",
    }
    | {"\N{UNION}": r"\cup "}
)
_CURRENCY = re.compile(r"\\\$|[$€£¥](?= ?-?[\d.])")
_VALUE_END = re.compile(r"(?:[\d)\]}π]|\\pi)[ -]?(?=[^\W\d_π]|[%‰°¢€£$(])")
_WORDS = re.compile(r"\(?(?:[^\W\d_]|[ ./'()-]|\^\{?[23]\}?)+")
_NO_NOUN = re.compile(r"\(?(?:sqrt|a?(?:sin|cos|tan)h?|sec|csc|cot|log|exp|mod|theta|alpha|beta|or)\b")
_OF_AN_ANGLE = re.compile(r"(?<![a-z])(?:sin|cos|tan|sec|csc|cot)(?![a-z]|\^\{?-)")
_CLOCK = re.compile(r"(\d{1,2})(?::([0-5]\d))?(?::([0-5]\d))? ?(?:([ap])\.? ?m\.?)?", re.IGNORECASE)
_IN_BASE = re.compile(
    r"(?<![\w.\\])(?:\(([\dA-F.]+)\)|(\d[\dA-Fa-f.]*|[A-F]{2}[\dA-F]*))_(?:\{ ?(\w+) ?\}|(\d+|[a-z]))"
)
_PREFIXED_BASES = {"b": 2, "o": 8, "x": 16}
_NAMED_BASES = {"binary": 2, "octal": 8, "hex": 16, "hexadecimal": 16}
_NAMED_BASES |= {"二进制": 2, "二進数": 2, "2進数": 2, "八进制": 8, "十六进制": 16, "16進数": 16}
_BASE_FIRST = re.compile(
    rf"(?<!from )(?i:(?<![a-z])({'|'.join(_NAMED_BASES)})|(?:\bin base |\bbase-)(\d\d?)(?=\D))"
    r"(?: number| numeral| value|数|の)?[,:]? ?((?=[A-F]*\d)[\dA-F]+|[A-F]{2,})(?![A-Za-z\d_]|[.,]\d)"
)
_BASE_WORDS = "two|three|four|five|six|seven|eight|nine|ten|twelve|sixteen"
_SHARE = frozenset({("share", 1)})
_DEGREE = frozenset({("degree", 1)})
_TEMPERATURES = (frozenset({("celsius", 1)}), frozenset({("fahrenheit", 1)}))


class Quantity(NamedTuple):
    value: str
    """LaTeX, without the unit."""
    unit: Unit | None = None
    nouns: frozenset[str] = frozenset()
    """The words after the number and its unit, such as what is counted."""
    formula: str | None = None
    """The whole as LaTeX, where the unit might be a variable, as in 4s."""
    attached: bool = False
    """Whether that letter touches the number or ends a formula. It is then a unit only beside another unit."""
    clock: tuple[int, str | None] | None = None
    """Seconds into a half of the day, and that half if it is given."""

    @classmethod
    def read(cls, text: str) -> Self:
        """Read LaTeX or plain text, less any delimiters."""
        currency = _CURRENCY.search(text)
        text = re.sub(r"(?<!\\)\\[()\[\]]", "", _CURRENCY.sub("", text)).strip('*_ \n`"').rstrip(".,;*_ 。")
        worded = bool(_TEXT.search(text)) and bool(re.search(r"\d|\\pi", _TEXT.sub("", text)))
        if worded or re.fullmatch(r"\\[a-z]+\{[^{}]*\d[^{}]*\}", text):
            text = _TEXT.sub(r" \1", text)
        text = re.sub(" +", " ", text).replace("μ ", "μ").replace(" ^", "^").strip()
        text, mark = unqualified(text)
        found = cls._of_plain(with_bases(in_digits(respelled(text))), worded)
        found = found._replace(value=found.value + mark, formula=None, clock=None) if mark else found
        return found._replace(unit=leading_unit(currency[0][-1])[0]) if currency else found

    @classmethod
    def _of_plain(cls, text: str, worded: bool) -> Self:
        if _OF_AN_ANGLE.search(text):  # there the degrees are no unit of the answer
            text = re.sub(r"([\d.]+)°", r"(\\frac{\1\\pi}{180})", text)
        if (time := _CLOCK.fullmatch(text)) and (time[2] or time[4]) and int(time[1]) < 24:
            hour, minute, second = (int(each or 0) for each in time.groups()[:3])
            half = time[4].lower() if time[4] else "p" if hour > 12 else None
            return cls(text if time[2] else time[1], clock=(hour % 12 * 3600 + minute * 60 + second, half))
        if re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}", text):  # a date is no sum
            return cls(rf"\text{{date{'x'.join(part.lstrip('0') for part in re.split('[-/]', text))}}}")
        return cls._with_unit(text, worded)

    @classmethod
    def _with_unit(cls, text: str, worded: bool) -> Self:
        for end in _VALUE_END.finditer(text):
            value, rest = text[: end.end()].rstrip(" -"), text[end.end() :]
            spaced = end[0].endswith((" ", "-")) or not rest[0].isascii()
            if value.count("{") != value.count("}"):
                continue
            if size := re.match(rf"({SIZE}) ?", rest):
                left, equals, right = value.rpartition("=")
                return cls._with_unit(
                    f"{left}{equals}({right})*{size_of(size[1])} {rest[size.end() :]}", True
                )
            unit, length = leading_unit(rest)
            if unit and (length == len(rest) or (_WORDS.fullmatch(rest, length) and rest[length:] != ")")):
                letters = re.fullmatch(r"([A-Za-z]{1,2})(?:\^\S+)?", rest)
                if (
                    len(re.findall("[A-Za-z]", re.sub(r"\\[a-z]+|sqrt|^[^=]*=|\de[-+]?\d", "", value)))
                    and letters
                ):
                    continue  # the end of a formula, as in 3t + 4s
                formula = _latex(text) if letters else None
                plain = worded or (
                    spaced and re.fullmatch(r"(?:.*=)?[-\d.,/ ]+(?:(?:e|[^\d+]+10\^)\S+)?", value)
                )
                attached = bool(letters and len(letters[1]) == 1 and not plain)
                return cls(_latex(value), unit, _nouns(rest[length:]), formula, attached)
            noun = re.search(r"[A-Za-z]{3}|[^\W\d_A-Za-z\u0370-\u03ff]", rest) or (worded and len(rest) > 1)
            if (spaced and noun and _WORDS.fullmatch(rest) and not _NO_NOUN.match(rest)) or (
                re.match(r"(?:st|nd|rd|th)\b", rest) or (worded and re.fullmatch("[ABCFHKMT]", rest))
            ):
                return cls(_latex(value), nouns=_nouns(rest))
        return cls(_latex(text))


def _nouns(text: str) -> frozenset[str]:
    return frozenset(
        re.sub("(?<=..)(?:ies|es|s|e|y)$", "", word) for word in re.findall(r"\w+", text.lower())
    )


def plain_layout(latex: str) -> str:
    """Drop the LaTeX that only sets type."""
    for pattern, replacement in _LAYOUT.items():
        latex = re.sub(pattern, replacement, latex)
    return latex


def with_bases(text: str) -> str:
    """Write each number whose base is named or prefixed with a subscript."""
    text = re.sub(
        r"(?<![\w.])0([box])((?<=x)[\dA-Fa-f]+|\d+)\b",
        lambda m: f"({m[2].upper()})_{{{_PREFIXED_BASES[m[1]]}}}",
        text,
    )
    text = re.sub(
        rf"(?<=[\dA-F]) (\()?(?:in )?(?:base[ -]?(\d+|{_BASE_WORDS})\b|({'|'.join(_NAMED_BASES)})\b)(?(1)\))",
        lambda found: f"_{{{found[2] or _NAMED_BASES[found[3]]}}}",
        text,
    )
    return _BASE_FIRST.sub(_after_its_base, text)


def _after_its_base(found: re.Match[str]) -> str:
    base, digits = int(found[2] or _NAMED_BASES[found[1].lower()]), found[3]
    fits = all(int(digit, 16) < base for digit in digits)
    return f" ({digits})_{{{base}}}" if fits else found[0]


def conditions(given: Quantity, wanted: Quantity) -> list[tuple[str, str]]:
    """Return pairs of LaTeX. The quantities are equal if the two sides of any pair are."""
    if given.clock and wanted.clock:
        halves = {given.clock[1], wanted.clock[1]} - {None}
        return [(str(given.clock[0]), str(wanted.clock[0]))] if len(halves) < 2 else []
    if given.nouns and wanted.nouns and not (given.nouns <= wanted.nouns or wanted.nouns <= given.nouns):
        return []
    pairs = []
    if (given.formula or wanted.formula) and not any(
        each.nouns or (each.unit and not each.formula) for each in (given, wanted)
    ):
        pairs.append((given.formula or given.value, wanted.formula or wanted.value))
    if given.unit and wanted.unit:
        kinds = {given.unit.dimensions, wanted.unit.dimensions}
        if len(kinds) == 1 or any(kinds == {_DEGREE, scale} for scale in _TEMPERATURES):
            pairs.append((_times(given.value, given.unit.factor / wanted.unit.factor), wanted.value))
    elif (given.unit or given.nouns) and (wanted.unit or wanted.nouns):
        pairs += [(given.value, wanted.value)] if given.nouns & wanted.nouns else []
    elif (unit := given.unit or wanted.unit) and unit.dimensions == _SHARE:
        pairs.append((_share(given), _share(wanted)))
        # "What percentage?" is answered by 25 and by 25%, but a bare 0.5 is a half.
        if unit.factor == Fraction(1, 100) and not re.match(r"-?0?\.|\\frac|\d+/", given.value):
            pairs.append((given.value, wanted.value))
    elif not (given.attached or wanted.attached):
        pairs.append((given.value, wanted.value))
    return pairs


def _share(quantity: Quantity) -> str:
    return _times(quantity.value, quantity.unit.factor) if quantity.unit else quantity.value


def _times(latex: str, factor: Fraction) -> str:
    left, equals, right = latex.rpartition("=")
    return (
        latex
        if factor == 1
        else rf"{left}{equals}({right})\cdot\frac{{{factor.numerator}}}{{{factor.denominator}}}"
    )


def _latex(text: str) -> str:
    """Return LaTeX in which the parser can take no base, percent sign or separator for something else."""

    def numeral(found: re.Match[str]) -> str:
        digits, base = found[1] or found[2], words_in_digits(found[3] or found[4])
        return digits if base == "10" else rf"\text{{base{base}digits{digits.upper().lstrip('0')}}}"

    text = _IN_BASE.sub(numeral, text).translate(_SYMBOLS).replace("<=", r"\le ").replace(">=", r"\ge ")
    if not re.search(r"[(\[]|\\\{", text) or re.search(", ", text):
        text = re.sub(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)", lambda m: m[0].replace(",", ""), text)
    text = re.sub(r"([\d.]+) ?%", r"(\1/100)", text.replace("**", "^"))
    return as_latex(re.sub(r"(?<![\\A-Za-z])(sin|cos|tan|log|ln|exp)(?![a-z]{2})", r"\\\1 ", text))
