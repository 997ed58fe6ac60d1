"""Reads the data of an HTML report without a browser."""

import base64
import json
import re
import zlib


def unpack(lines):
    return json.loads(zlib.decompress(base64.b64decode("".join(lines), validate=True)))


def page_data(page):
    """Returns the page's data, and its rows."""
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])
    return data, unpack(data["rows"]["packed"])
