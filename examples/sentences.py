"""Embeds a few hundred sentences, stores them, and searches them by meaning under a filter.

    pip install huggingface_hub onnxruntime "tokenizers>=1"
    python examples/sentences.py ["what you are looking for" [module]]

The sentences are the first lines of the documentation in Python's own library. The model is
sentence-transformers/all-MiniLM-L6-v2, of which the first run downloads the ONNX form (90 MB).
"""

import importlib
import inspect
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import gemmdb
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MODULES = ["calendar", "heapq", "itertools", "math", "os", "random", "shutil", "statistics"]
SEARCH = """
SELECT name, sentence, round(cosine_distance(v, $1), 3) AS distance
FROM sentences WHERE module = $2
ORDER BY cosine_distance(v, $1), name LIMIT 3"""


class Embedder:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.padding = None
        self.tokenizer = tokenizer.compile()
        self.model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def __call__(self, sentence: str) -> NDArray[Any]:
        """The mean of its tokens' vectors, in float32."""
        ids = np.array([self.tokenizer.encode(sentence).ids], "int64")
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return np.asarray(self.model.run(None, inputs)[0][0].mean(axis=0))


def documented_functions() -> Iterator[tuple[str, str, str]]:
    for module in MODULES:
        for name, member in inspect.getmembers(importlib.import_module(module), callable):
            if not name.startswith("_") and member.__doc__:
                yield module, name, member.__doc__.strip().splitlines()[0]


def main(question: str = "how much room is left on my drive", module: str = "shutil") -> None:
    embed = Embedder()
    modules, names, sentences = map(list, zip(*documented_functions(), strict=True))
    with tempfile.TemporaryDirectory() as folder, gemmdb.connect(folder) as db:
        db.sql("CREATE TABLE sentences (module TEXT, name TEXT, sentence TEXT, v FLOAT[384])")
        vectors = np.stack([embed(sentence) for sentence in sentences])
        rows = {"module": modules, "name": names, "sentence": sentences, "v": vectors}
        print(f"{db.append('sentences', rows)} sentences. In {module}, for {question!r}:")
        print(db.sql(SEARCH, [embed(question), module]))


if __name__ == "__main__":
    main(*sys.argv[1:3])
