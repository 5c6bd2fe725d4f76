"""Small JSON files that carry their own checksum: plans and completion records."""

import json
from typing import Any

from detrem_dask.engine.storage import files
from detrem_dask.engine.storage.chunks import checksum


def write(location: str, content: dict[str, Any]) -> None:
    text = json.dumps(content)
    files.write(location, f'["{checksum(text.encode())}",\n{text}]\n'.encode())


def read(location: str) -> dict[str, Any] | None:
    """The content, or None if the file is missing or damaged."""
    try:
        expected, content = json.loads(files.read(location) or b"")
    except (ValueError, TypeError):
        return None
    return content if checksum(json.dumps(content).encode()) == expected else None
