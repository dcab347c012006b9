"""Strings that a loop reads: their characters, slices, comparisons and methods."""

import random

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.symbolic import characters

ODD = r"a\0é€\U0010ffff\ud800 Zz9\0"


def test_words_stand_for_any_short_string():
    rng = random.Random(0)
    alphabet = "ab\0é\ud800\U0010ffff"
    strings = ["".join(rng.choices(alphabet, k=rng.randrange(10))) for _ in range(300)]
    rows = characters.encode(strings, 3)
    assert characters.decode(rows) == strings == [*map(characters.unpack, rows.tolist())]
    assert characters.decode(characters.encode([], 2)) == []
    with pytest.raises(ValueError, match="too long"):
        characters.encode(["abcd"], 1)


def test_characters_are_indexed_compared_and_kept():
    compiled(f"""
        a, b = "{ODD}" * 5, "{ODD}"[::-1] * 6
        seen = np.zeros((len(a), 8), int)
        for i in range(len(a)):
            c, d = a[i], b[-1 - 2 * i % 7]
            seen[i] = [c == d, c < d, c >= "a", ord(c), c in "aeiou", c in b, b.find(c), len(c + d)]
            shifted = chr(ord(c) // 2)
            if c != "\\0":
                last = c + shifted
            print(c, f"{{d!r:>9}}")
    """)


def test_slices_are_cut_short_as_in_python():
    compiled("""
        text, pattern = "GATTACA" * 12, "TACAGAT"
        seen = np.zeros((len(text) + 9, 9), int)
        for i in range(-4, len(text) + 5):
            codon, rest = text[i : i + 3], text[i:]
            seen[i + 4] = [
                codon == "ACA", codon > "CA", len(codon), text[i : i + len(pattern)] == pattern,
                rest < text, rest.startswith(("GA", "TT")), rest[::-1].endswith(codon[::-1]),
                rest.count("A"), bool(rest[80:]),
            ]
            kept = text[i // 2 :: -2]
    """)


def test_loops_go_over_strings():
    compiled("""
        def survey(a, b):
            distance = letters = digits = 0
            for x, y in zip(a, b):
                distance += x != y
            for i, c in enumerate(reversed(a)):
                if c.isalpha() and c.lower() == c:
                    letters += i
                digits += c.isdigit() + c.isupper() + ord(c.upper())
            return distance, letters, digits

        result = survey("Über 12 Брюк" * 9, "über 13 брюк" * 8)
    """)


def test_other_strings_share_the_executable():
    report = compiled("""
        def vowels(text):
            total = 0
            for c in text:
                total += c in "aeiou"
            return total

        a, b, c = vowels("banana" * 15), vowels("étui" * 17), vowels("x" * 100)
    """)
    assert report.compilations == 1


@pytest.mark.parametrize("failure", ["s[i]", "s.index(chr(120 - i // 30))", "ord(s[i : i + 1])"])
def test_errors_are_raised_in_their_iteration(failure):
    report = run_both(f"""
        s = "x" * 30
        for i in range(40):
            found = {failure}
    """)
    assert report.launches


def test_long_items_and_digits_are_read():
    compiled("""
        rows, kept = ["ACGT"[k % 4] * 20 + str(k) * 30 for k in range(12)], []
        total = 0
        for i in range(0, 3000, 101):
            row, digits = rows[i % 12], str(i)
            total += sum(a != b for a, b in zip(row, rows[0])) + (digits == digits[::-1])
            total += int(digits[-1]) + bin(i).count("1")
            kept.append((row[i % 50], row[3:], digits))
    """)


def test_a_list_of_any_length_is_joined_as_it_is_then():
    compiled("""
        text, letters, kept = "the quick brown fox" * 5, ["-"], []
        for i in range(30):
            letters.append(text[i].upper())
            joined = "".join(letters)
            letters[i // 2] = "+"
            kept.append(joined)
            print(joined, text[i].join(letters), "".join(c for c in text[i:] if c != " "))
    """)
