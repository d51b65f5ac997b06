"""The pages of the manual, and their examples."""

import re


def pages_of(root):
    return {path: path.read_text() for path in [root / "README.md", *sorted((root / "docs").glob("*.md"))]}


def python_blocks(text):
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


def examples_of(root):
    return {path.name: code for path, text in pages_of(root).items() if (code := python_blocks(text))}


def prose_of(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors_of(text):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose_of(text), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(path, text):
    """Each link or image within the project, as its file and its anchor, which may be empty."""
    links = []
    for target in re.findall(r'(?:\]\(|src=")([^)":]+)[)"]', prose_of(text)):
        file, _, anchor = target.partition("#")
        links.append(((path.parent / (file or path.name)).resolve(), anchor))
    return links
