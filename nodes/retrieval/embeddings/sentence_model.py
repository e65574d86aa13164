"""Sentence embedding models in ONNX format, loaded from the Hugging Face hub or a directory."""

import json
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Padding, Tokenizer, Truncation

_load_lock = threading.Lock()


def embed_sentences(model: str | Path, texts: list[str]) -> list[list[float]]:
    """Return the normalised mean of each text's token vectors. Texts are truncated to the model's context window."""
    with _load_lock:
        tokenizer, session = _load_model(model)
    encoded = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.array([getattr(text, field) for text in encoded], np.int64) for name, field in fields.items()}
    token_vectors = session.run(
        None, {model_input.name: inputs[model_input.name] for model_input in session.get_inputs()}
    )[0]
    sums = (token_vectors * inputs["attention_mask"][:, :, None]).sum(axis=1)
    return list((sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist())


@cache
def _load_model(model: str | Path) -> tuple[Any, Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Otherwise ONNX Runtime sends telemetry with a device id.
    from onnxruntime import InferenceSession

    tokenizer = Tokenizer.from_file(_resolve_model_file(model, "tokenizer.json"))
    max_tokens = json.loads(Path(_resolve_model_file(model, "config.json")).read_bytes()).get(
        "max_position_embeddings", 512
    )
    tokenizer.truncation, tokenizer.padding = Truncation(min(max_tokens, 512)), Padding()
    return tokenizer.compile(), InferenceSession(
        _resolve_model_file(model, "onnx/model.onnx"), providers=["CPUExecutionProvider"]
    )


def _resolve_model_file(model: str | Path, name: str) -> str:
    if isinstance(model, Path):
        return str(model / name)
    # A downloaded file is never updated, because a newer revision would not match the existing vectors.
    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name)
