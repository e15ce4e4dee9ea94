"""A stand-in for vLLM serving a student: it generates or pools, by running the model with transformers."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from distill.student.processor import load_processor


@contextmanager
def serving(folder, pools, system="", root=None, tokenizes=True):
    """Yields its URL. `system` stands for a flag that changes the prompts, and `root` for a path on another machine."""
    model, processor = AutoModelForImageTextToText.from_pretrained(folder), load_processor(str(folder))

    def inputs(request):
        *images, words = request["messages"][0]["content"]
        turn = {"role": "user", "content": [{"type": "image"}] * len(images) + [words]}
        is_open = request.get("continue_final_message", False)
        text = processor.apply_chat_template(
            [turn],
            continue_final_message=is_open,
            add_generation_prompt=not is_open,
            **request.get("chat_template_kwargs", {}),
        )
        shown = [Image.open(BytesIO(base64.b64decode(each["image_url"]["url"].partition(",")[2]))) for each in images]
        return processor(text=[system + text], images=shown or None, add_special_tokens=False, return_tensors="pt")

    @torch.no_grad()
    def answer(path, request):
        if path == "/v1/models":
            return {"data": [{"id": "student", "root": root or str(folder)}]}
        if path == "/tokenize" and tokenizes:
            return {"tokens": inputs(request).input_ids[0].tolist()}
        if path == "/pooling" and pools and "input" in request:
            return {"data": []}
        if path == "/pooling" and pools:
            states = model.model(**inputs(request)).last_hidden_state[0]
            states = states if request.get("use_activation") is False else torch.nn.functional.normalize(states)
            data = base64.b64encode(states.numpy().tobytes()).decode()
            return {"data": [{"data": data}], "usage": {"prompt_tokens": len(states)}}
        if path == "/v1/chat/completions" and not pools:
            given = inputs(request)
            options = {"max_new_tokens": request["max_tokens"], "eos_token_id": request["stop_token_ids"]}
            options |= {
                "do_sample": request["temperature"] > 0,
                "repetition_penalty": float(request["repetition_penalty"]),
            }
            return {
                "choices": [{"token_ids": model.generate(**given, **options)[0, given.input_ids.shape[1] :].tolist()}]
            }
        return None

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = answer(self.path, json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"))
            self.send_response(200 if reply else 404)
            self.end_headers()
            self.wfile.write(json.dumps(reply or {"detail": "Not Found"}).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(HTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
