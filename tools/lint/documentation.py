"""Checks the public headers' comments and the manual's links."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def needs_comment(entry: Element, owner: Element) -> bool:
    """Fields and enumerators do not, nor what a class's own comment or its base's explains."""
    name, arguments = entry.findtext("name", ""), entry.findtext("argsstring", "")
    is_implied = (
        name.startswith("~")
        or re.search(r"= ?(default|delete)$|\b(override|final)\b", arguments) is not None
        or re.fullmatch(r"\((const )?" + re.escape(name) + r" ?&&? ?\w*\).*", arguments) is not None
        or name == "operator="
    )
    is_field = entry.get("kind") == "variable" and owner.get("kind") in ("class", "struct")
    is_friend_class = entry.get("kind") == "friend" and not arguments
    return entry.get("prot") != "private" and not (is_implied or is_field or is_friend_class)


def has_comment(entry: Element) -> bool:
    parts = entry.findall("briefdescription") + entry.findall("detaileddescription")
    return any(text.strip() for part in parts for text in part.itertext())


def names_without_comment() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        settings = Path("docs/reference/Doxyfile").read_text()
        settings += f'OUTPUT_DIRECTORY = "{folder}"\nGENERATE_HTML = NO\nGENERATE_XML = YES\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, check=True)
        trees = [ElementTree.parse(path) for path in sorted(Path(folder, "xml").glob("*.xml"))]
    for owner in (owner for tree in trees for owner in tree.iter("compounddef")):
        if owner.get("prot") == "private" or "::detail" in owner.findtext("compoundname", ""):
            continue
        entries = [entry for entry in owner.iter("memberdef") if needs_comment(entry, owner)]
        for entry in [owner] * (owner.get("kind") in ("class", "struct", "concept")) + entries:
            place = entry.find("location")
            if place is not None and not has_comment(entry):
                name = entry.findtext("name") or entry.findtext("compoundname")
                yield f"{place.get('file')}:{place.get('line')}: {name} has no comment"


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(pages: list[str]) -> Iterator[str]:
    for page in map(Path, pages):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page}: the link to {link} leads nowhere"
