"""kserve's v2 endpoints for one model, without those that would load or unload models."""

import asyncio
import logging
import threading
import traceback
import uuid
import warnings
from collections.abc import Awaitable, Callable
from typing import Any

import kserve
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from kserve.errors import InvalidInput, ModelNotFound
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.rest.server import metrics_handler
from kserve.protocol.rest.v2_endpoints import V2Endpoints
from kserve.utils.numpy_codec import to_np_dtype
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stepwell.errors import DataWarning, InputError
from stepwell.registry.exporting import service_name
from stepwell.registry.model import Model, result_table
from stepwell.registry.serving.tensors import parse_request, raw_input
from stepwell.registry.signature import input_tensors, output_tensors
from stepwell.version import VERSION

_MAX_BODY_MIB = 128
# One prediction uses all cores, and the capture of its warnings is that of the whole process.
_predicting = threading.Lock()


class _Predictor(kserve.Model):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__(model.name)
        self._model, self.ready = model, True

    def get_input_types(self) -> list[dict[str, Any]]:
        return [each._asdict() for each in input_tensors(self._model.transform)]

    def get_output_types(self) -> list[dict[str, Any]]:
        return [each._asdict() for each in output_tensors(self._model.transform)]

    async def predict(self, request: kserve.InferRequest, headers: object) -> kserve.InferResponse:
        """In a thread, so that health checks are answered meanwhile."""
        return await asyncio.to_thread(self._answer, request)

    def _answer(self, request: kserve.InferRequest) -> kserve.InferResponse:
        model = self._model
        with _predicting, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataWarning)
            table = result_table(model, raw_input(request.inputs, model.transform))
        told = dict.fromkeys(str(each.message) for each in caught if each.category is DataWarning)
        outputs = [
            kserve.InferOutput(
                name, [len(table)], datatype, table[name].to_numpy(to_np_dtype(datatype))
            )
            for name, datatype, _ in output_tensors(model.transform)
        ]
        return kserve.InferResponse(
            request.id or str(uuid.uuid4()),
            request.model_name,
            outputs,
            model_version=str(model.version),
            parameters={"warnings": " ".join(told)} if told else None,
            use_binary_outputs=request.use_binary_outputs,
            requested_outputs=request.request_outputs,
        )


class _DataPlane(DataPlane):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__(kserve.ModelRepository())
        self._version, predictor = str(model.version), _Predictor(model)
        for name in (model.name, service_name(model.name)):  # KServe's address has the second
            self.model_registry.update(predictor, name)

    def metadata(self) -> dict[str, Any]:
        return {"name": "stepwell", "version": VERSION, "extensions": ["binary_tensor_data"]}

    async def model_metadata(self, model_name: str) -> dict[str, Any]:
        described = await super().model_metadata(model_name)
        return {**described, "platform": "stepwell", "versions": [self._version]}

    def decode_inference_request(
        self, body: bytes, headers: dict[str, str], model_name: str
    ) -> kserve.InferRequest:
        return parse_request(body, headers, model_name)


def create_app(model: Model) -> FastAPI:
    v2 = V2Endpoints(_DataPlane(model))
    app = FastAPI(openapi_url=None)
    app.get("/v2")(v2.metadata)
    app.get("/v2/health/live")(v2.live)
    app.get("/v2/health/ready")(v2.ready)
    app.get("/v2/models")(v2.models)
    app.get("/metrics")(metrics_handler)

    async def infer(request: Request, response: Response, model_name: str) -> Any:
        return await v2.infer(request, response, model_name, await _body(request))

    # kserve's endpoints refuse any version, so they are not told of it.
    async def metadata(model_name: str) -> Any:
        return await v2.model_metadata(model_name)

    async def ready(model_name: str) -> Any:
        return await v2.model_ready(model_name)

    for path in ("/v2/models/{model_name}", f"/v2/models/{{model_name}}/versions/{model.version}"):
        app.get(path)(metadata)
        app.get(f"{path}/ready")(ready)
        app.post(f"{path}/infer")(infer)

    def elsewhere(request: Request, _: Exception) -> Response:
        served = f"{model.name}@{model.version}, at POST /v2/models/{model.name}/infer"
        return _error(404, f"Nothing is at {request.url.path}. This server has {served}.")

    app.exception_handler(HTTPException)(lambda _, error: _error(error.status_code, error.detail))
    app.exception_handler(404)(elsewhere)
    app.exception_handler(ModelNotFound)(elsewhere)
    app.middleware("http")(_plain_errors)
    return app


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _MAX_BODY_MIB << 20:
            problem = f"A request may have {_MAX_BODY_MIB} MiB. Send fewer rows or images in each."
            raise HTTPException(413, problem)
    return bytes(body)


async def _plain_errors(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    """An error's text may quote a row, so it goes to the caller and never into the log."""
    try:
        return await answer(request)
    except (InputError, InvalidInput, ClientDisconnect) as error:
        return _error(400, str(error))
    except Exception as error:
        stack = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger(__name__).error("A request failed:\n%s%s", stack, type(error).__name__)
        return _error(500, f"{type(error).__name__}: {error}")


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
