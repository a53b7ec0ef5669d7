"""The browser chat page."""

import base64
import hashlib
from pathlib import Path

from fastapi.responses import HTMLResponse


def render_chat_page() -> HTMLResponse:
    """Returns chat.html with a Content-Security-Policy that allows only its script and style."""
    html = Path(__file__).with_name("chat.html").read_text(encoding="utf-8")
    policy = (
        f"default-src 'none'; script-src {_compute_csp_hash(html, 'script')}; "
        f"style-src {_compute_csp_hash(html, 'style')}; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


def _compute_csp_hash(html: str, tag: str) -> str:
    content = html.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
