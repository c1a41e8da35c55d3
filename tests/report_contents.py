"""Reads the data that is packed into a report, as its script does."""

import gzip
import json
import re
from base64 import b64decode

import pandas as pd


def unpacked(page):
    """Each block of data, by name."""
    blocks = re.findall(r'<script type="application/gzip" id="data-([\w-]+)">([^<]*)</script>', page)
    return {name: json.loads(gzip.decompress(b64decode(text))) for name, text in blocks}


def listed(page, name):
    """The rows of one of the page's tables, with the genes' IDs."""
    blocks = unpacked(page)
    rows = pd.concat([pd.DataFrame(block) for key, block in blocks.items() if key.startswith(f"{name}-")])
    return rows.assign(gene_id=[blocks["genes"]["gene_id"][number] for number in rows["gene_id"]]).reset_index(
        drop=True
    )


def prose(page):
    """The page without its data, scripts and style."""
    return re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)
