"""The ASGI application: routes, and the mapping from exceptions to HTTP status codes."""

import asyncio
import logging
import queue
import time
import traceback
from collections.abc import Collection
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from ra2fd_jax.errors import InputError, PromptTooLongError
from ra2fd_jax.serving import guards, openai_api
from ra2fd_jax.serving.batcher import RequestBatcher
from ra2fd_jax.serving.chat_page import render_chat_page
from ra2fd_jax.serving.engine import Completion, CompletionRequest, InferenceEngine

_log = logging.getLogger(__name__)


def create_app(batcher: RequestBatcher, api_key: str, cors_origins: Collection[str]) -> ASGIApp:
    """Returns the application. Without `api_key`, it accepts only local requests."""

    # Dependencies and routes are async, or FastAPI would run each in a thread pool.
    async def validate_local_request(request: Request) -> None:
        guards.validate_local_request(request, cors_origins)

    async def validate_api_key(request: Request) -> None:
        guards.validate_api_key(request, api_key)

    app = FastAPI(
        openapi_url=None, dependencies=[] if api_key else [Depends(validate_local_request)]
    )
    api = APIRouter(prefix="/v1", dependencies=[Depends(validate_api_key)] if api_key else [])
    model = openai_api.build_model_object(int(time.time()))

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        body = openai_api.build_error_body(error.status_code, error.detail)
        return JSONResponse(body, error.status_code, error.headers)

    @app.get("/")
    async def get_chat_page() -> Response:
        return render_chat_page()

    @app.get("/health")
    async def get_health() -> dict[str, Any]:
        _get_ready_engine(batcher)
        return {"status": "ready", "waiting": batcher.queue_size}

    @api.get("/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @api.get(f"/models/{openai_api.MODEL_ID}")
    async def get_model() -> dict[str, Any]:
        return model

    @api.post("/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        try:
            return await _handle_completion_request(request, batcher)
        except HTTPException:
            raise
        except ClientDisconnect:
            return Response(status_code=400)  # It is never delivered.
        except PromptTooLongError as error:
            raise HTTPException(400, str(error)) from None
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except queue.Full:
            raise HTTPException(429, "Too many requests wait.", {"Retry-After": "1"}) from None
        except Exception as error:
            # The exception's message is not logged, since it can quote the dialogue.
            frames = "".join(traceback.format_tb(error.__traceback__))
            _log.error("A request failed with %s at:\n%s", type(error).__name__, frames)
            raise HTTPException(500, "The server failed to answer. Its log says where.") from None

    app.include_router(api)
    # The outermost layer, so that the response to an unhandled exception has CORS headers too.
    return CORSMiddleware(
        app,
        allow_origins=cors_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],  # OpenAI's JavaScript client sends X-Stainless-* headers.
        allow_private_network=True,
        expose_headers=["Retry-After"],
    )


def _get_ready_engine(batcher: RequestBatcher) -> InferenceEngine:
    if not batcher.engine:
        raise HTTPException(503, "The model is still loading.", {"Retry-After": "5"})
    return batcher.engine


async def _handle_completion_request(request: Request, batcher: RequestBatcher) -> Response:
    chat_request = openai_api.ChatRequest.parse_body(await guards.read_body(request))
    completion_request = chat_request.to_completion_request(_get_ready_engine(batcher))
    is_streamed, include_usage = chat_request.stream, chat_request.include_usage
    del chat_request  # Frees the dropped messages and ignored fields before the request is queued.
    completion = await _wait_for_completion(request, batcher, completion_request)
    if is_streamed:
        events = openai_api.build_event_stream(completion, include_usage)
        return Response(events, media_type="text/event-stream")
    return JSONResponse(openai_api.build_completion_body(completion))


async def _wait_for_completion(
    request: Request, batcher: RequestBatcher, completion_request: CompletionRequest
) -> Completion:
    """If the client disconnects first, dequeues the request and raises ClientDisconnect."""
    completion = asyncio.wrap_future(batcher.submit(completion_request))
    # After the body, the only possible ASGI message is http.disconnect.
    disconnect = asyncio.ensure_future(request.receive())
    futures: list[asyncio.Future] = [completion, disconnect]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if not completion.done():
            raise ClientDisconnect
        return completion.result()
    finally:
        for future in futures:
            future.cancel()
