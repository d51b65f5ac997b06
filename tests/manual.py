"""The pages of the manual, and their examples."""

import re


def pages_of(root):
    return {path: path.read_text() for path in [root / "README.md", *sorted((root / "docs").glob("*.md"))]}


def python_blocks(text):
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


def examples_of(root):
    return {path.name: code for path, text in pages_of(root).items() if (code := python_blocks(text))}
