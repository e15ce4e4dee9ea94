"""The peer: datatrove's inference runner, in its own environment. python peer.py URL ROWS.jsonl OUT on|off"""

import sys
from base64 import b64encode
from pathlib import Path

from datatrove.pipeline.inference import run_inference
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


async def rollout(document, generate):
    photo = b64encode(Path(document.metadata["image_path"]).read_bytes()).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{photo}"}}
    return await generate({"messages": [{"role": "user", "content": [image, {"type": "text", "text": document.text}]}]})


def main(url, rows, out, checkpoints):
    # With twice as many documents as requests, those that wait to be saved hold no request's slot.
    limits = {"max_concurrent_generations": 256, "max_concurrent_documents": 512}
    config = run_inference.InferenceConfig(
        server_type="endpoint", endpoint_url=url, model_name_or_path="teacher", **limits
    )
    writer = JsonlWriter(f"{out}/data", "${rank}_${chunk_index}.jsonl", compression=None)
    folder = f"{out}/checkpoints" if checkpoints == "on" else None
    runner = run_inference.InferenceRunner(
        rollout_fn=rollout, config=config, output_writer=writer, checkpoints_local_dir=folder
    )
    runner.run(JsonlReader(str(Path(rows).parent)).read_file(Path(rows).name))


if __name__ == "__main__":
    main(*sys.argv[1:])
