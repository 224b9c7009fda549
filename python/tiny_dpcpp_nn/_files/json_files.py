"""JSON with comments and trailing commas, in UTF-8, UTF-16 or UTF-32."""

import json
import os
from pathlib import Path
from typing import Any

from .access import blaming, read_text


def read_json_object(path: str | os.PathLike[str]) -> dict[str, Any]:
    with blaming(path):
        value = _parse(read_text(Path(path)))
        if not isinstance(value, dict):
            raise ValueError(f"expected a JSON object {{...}}, but found a {type(value).__name__}")
    return value


def _parse(text: str) -> Any:
    if not text.strip():
        raise ValueError("the file is empty")
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            import json5  # A hundred times slower, so only for the files that need it.

            return json5.loads(text)
    except RecursionError:
        raise ValueError("not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"not valid JSON: {str(error).replace('<string>:', 'line ')}") from None
