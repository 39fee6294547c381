"""Formulas in names, which stand between two $ as in LaTeX."""

import re


def split_maths(text: str) -> list[str]:
    r"""Text and formulas in turn, the formulas with their $. A \$ is a dollar sign, and so is an odd $."""
    if len(re.findall(r"(?<!\\)\$", text)) % 2:
        return [text]
    return re.split(r"((?<!\\)\$.*?(?<!\\)\$)", text, flags=re.DOTALL)
