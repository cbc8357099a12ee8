"""Answers queries with a model: tokenizes the next chunk while the model runs this one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from rmshift.scoring.batching import Batcher, ModelOutput, in_turn
from rmshift.scoring.faults import Failure, isolate
from rmshift.scoring.readings import Query, Reading
from rmshift.scoring.truncation import ModelInput, Truncator

# The model idles until the first chunk is tokenized, and batches better the more it can choose from.
_FIRST_CHUNK = 64
_LARGEST_CHUNK = 2048
_MOST_BYTES = 4 << 20
"""Of a chunk's text. As tokens it takes some fifty times as much."""
_BYTES_A_TOKEN = 8


@dataclass(frozen=True)
class ModelReader:
    truncate: Truncator
    batcher: Batcher
    embeddings: bool = False

    def __call__(self, queries: Sequence[Query]) -> list[Reading]:
        readings: dict[Query, Reading] = {}
        # Batches that run side by side wait for each other as a chunk ends, and tokenizing takes their cores.
        first = _FIRST_CHUNK if self.batcher.engine.spread is in_turn else _LARGEST_CHUNK
        for chunk, inputs in self._tokenized(list(_chunks(queries, first, self.truncate.max_length))):
            outputs = self.batcher(
                [model_input.tokens for model_input in inputs if isinstance(model_input, ModelInput)]
            )
            for query, model_input in zip(chunk, inputs, strict=True):
                if isinstance(model_input, Failure):
                    readings[query] = Reading(error=model_input.reason)
                else:
                    readings[query] = self._reading(model_input, outputs[model_input.tokens])
        return [readings[query] for query in queries]

    def _tokenized(
        self, chunks: list[list[Query]]
    ) -> Iterator[tuple[list[Query], list[ModelInput | Failure]]]:
        if not chunks:
            return
        inputs = isolate(self.truncate, chunks[0])
        with ThreadPoolExecutor(1) as ahead:  # tokenizers and torch both release the interpreter's lock
            for chunk, following in pairwise(chunks):
                coming = ahead.submit(isolate, self.truncate, following)
                yield chunk, inputs
                inputs = coming.result()
        yield chunks[-1], inputs

    def _reading(self, model_input: ModelInput, output: ModelOutput | Failure) -> Reading:
        reading = model_input.reading
        if isinstance(output, Failure):
            return replace(reading, error=output.reason)
        embedding = output.embedding() if self.embeddings and output.embedding else None
        return replace(reading, value=output.value, embedding=embedding)


def _chunks(queries: Sequence[Query], size: int, max_length: int) -> Iterator[list[Query]]:
    """Growing chunks that keep each prompt's queries together, unless their text is too much."""
    chunk: list[Query] = []
    held = 0
    for (context, prompt), same_prompt in groupby(sorted(queries), key=lambda query: query[:2]):
        request = _bytes([prompt, *(turn.content for turn in context)])
        for query in same_prompt:
            if held >= _MOST_BYTES:
                yield chunk
                chunk, held = [], 0
            chunk.append(query)
            # Each query holds its own copy of the prompt's tokens, but only of those that are kept.
            held += min(request + _bytes(query.responses), _BYTES_A_TOKEN * max_length)
        if len(chunk) >= size:
            yield chunk
            chunk, size, held = [], min(4 * size, _LARGEST_CHUNK), 0
    if chunk:
        yield chunk


def _bytes(texts: Sequence[str]) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts)
