"""What `stencil serve` prints once it is ready."""

import json
import shlex
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from triton_stencil.launch import processes, triton
from triton_stencil.protocol import Feature

EXAMPLE_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
}
EXAMPLE = {
    "text_input": "Lisbon is a city on the coast. As JSON:",
    "stream": True,
    "temperature": 0,
    "guided_json": json.dumps(EXAMPLE_SCHEMA),
}


def summary(url: str, addresses: dict[str, str]) -> str:
    """`url` is where this process reaches Triton's HTTP port. `addresses` are shown by title."""
    models = _models(url)
    rows = list(addresses.items())
    for name, facts in models.items():
        names = ", ".join(dict.fromkeys([*facts["names"], name]))
        rows.append(("Model", f"{names} ({facts['max_model_len']:,} tokens of context)"))
        rows.append(("  Family", facts["family"] or "none: it only embeds"))
        speed_ups = [feature for feature in facts["features"] if feature != Feature.CONFIDENCE]
        rows.append(("  Speed-ups", ", ".join(speed_ups) or "none; the log says why"))
    lines = ["", "Stencil is ready.", "", *(f"  {title:<13} {text}" for title, text in rows), ""]
    if generating := [name for name, facts in models.items() if facts["family"]]:
        path = f"v2/models/{generating[0]}/generate_stream"
        lines += ["Try:", "", f"curl -N {url}/{path} -d {shlex.quote(json.dumps(EXAMPLE))}", ""]
    return "\n".join(lines)


def _models(url: str) -> dict[str, dict[str, Any]]:
    """What each ready model of this backend says of itself, with the default model first."""
    index = json.loads(processes.fetch(f"{url}/v2/repository/index", "POST"))
    ready = {entry["name"] for entry in index if entry.get("state") == "READY"}
    models = {}
    for name in sorted(ready, key=lambda name: (name != triton.MODEL_NAME, name)):
        model = f"{url}/v2/models/{quote(name)}"
        with suppress(OSError):  # It may have been unloaded, or its engine may be restarting.
            inputs = json.loads(processes.fetch(model))["inputs"]
            if any(tensor["name"] == "health_check" for tensor in inputs):
                reply = processes.fetch(f"{model}/generate", "POST", b'{"health_check": true}')
                models[name] = json.loads(json.loads(reply)["text_output"])
    return models
