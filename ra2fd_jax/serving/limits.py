"""The server's size limits and timeouts. Keep docs/serving.md consistent with them."""

MAX_BODY_BYTES = 4 * 1024 * 1024  # Clients resend the entire conversation with every turn.
HEADER_TIMEOUT_SECONDS = 10
BODY_TIMEOUT_SECONDS = 30  # Without it, a stalled client would block a graceful shutdown.
MAX_MESSAGES = 200  # Older ones are dropped.
MAX_UTTERANCE_CHARACTERS = 8000
MAX_STOP_SEQUENCES = 16
DEFAULT_MAX_PROMPT_TOKENS = 1024
DEFAULT_MAX_QUEUE_SIZE = 128
