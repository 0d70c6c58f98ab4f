"""Reading a multipart form, as an upload of audio or images is sent, for what it says of its cost."""

import re

from statusbar.apis.base import Json

FILE_SIZES = "file sizes"  # where the result lists the bytes of each file; no API has a field of this name
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_NAME = re.compile(rb'; *name="([^"]*)"')


def form_fields(content_type: str, content: bytes) -> Json:
    """The form's fields. The standard library's parser reads line by line, which is too slow for long recordings."""
    boundary, fields, sizes = _BOUNDARY.search(content_type), Json(), []
    for part in content.split(b"--" + boundary[1].encode()) if boundary else ():
        head, _, value = part.partition(b"\r\n\r\n")
        if b"filename=" in head:
            sizes.append(len(value))
        elif name := _NAME.search(head):
            text = value.removesuffix(b"\r\n").decode(errors="replace")
            fields[name[1].decode(errors="replace")] = int(text) if re.fullmatch("[0-9]{1,9}", text) else text
    return {**fields, FILE_SIZES: sizes}
