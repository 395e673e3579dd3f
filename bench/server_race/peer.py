"""small_mlp behind FastAPI and ONNX Runtime, written to be fast: it has no validation, and runs the
model on the event loop."""

import json

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request, Response

from server_race.files import SMALL_MLP

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(SMALL_MLP / "model.onnx", options)
input_name = session.get_inputs()[0].name
app = FastAPI()


@app.post("/v1/models/model:predict")
async def predict(request: Request) -> Response:
    rows = np.array(json.loads(await request.body())["instances"], np.float32)
    (output,) = session.run(None, {input_name: rows})
    return Response(json.dumps({"predictions": output.tolist()}), media_type="application/json")
