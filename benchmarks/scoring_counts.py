"""Counts what a GPU would be asked to do for one batch, with no GPU. These are counts, and not speeds.

    python -m benchmarks.scoring_counts

The engines run at full size in bfloat16 on tensors that hold no data. A launch is an operation that writes
memory. Its traffic is each tensor that it reads or writes, once: the card's cache is taken to serve a
kernel's second reading, as of the keys by each tile of queries.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.scoring_subjects import chat, seeded_model, summary_pairs, texts_of, word_tokenizer
from rmshift.scoring.batching import USUAL_BATCH, Engine
from rmshift.scoring.engines import fused_attention
from rmshift.scoring.engines.classifiers import classifier_engines
from rmshift.scoring.engines.heads import vocabulary_head
from rmshift.scoring.engines.packed_t5 import t5_engines
from rmshift.scoring.readings import Tokens

aten = torch.ops.aten
_ONE_KERNEL_ON_CUDA = {aten.rms_norm, aten.scaled_dot_product_attention}
_NO_KERNEL = {aten.empty, aten.new_empty, aten.empty_like, aten.empty_strided, aten._unsafe_view}
_DENSE = {aten.mm, aten.addmm}
_GATHERS = {aten.index, aten.index_select, aten.embedding}
CASES = [("deberta", None), ("deberta", 1700), ("t5", None), ("qwen3", None)]


@dataclass
class Counts:
    launches: int = 0
    traffic: int = 0
    """Bytes, outside the dense layers."""


class _Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counts()

    def launch(self, *touched: Any, **constants: Any) -> None:
        self.counts.launches += 1
        self.counts.traffic += sum(_bytes(each) for each in tree_leaves(touched) if isinstance(each, Tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, kind = kwargs or {}, func.overloadpacket
        if kind not in _ONE_KERNEL_ON_CUDA:
            with self:
                if (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return parts
        if kind is aten._to_copy and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            return torch.zeros(args[0].shape)  # the rewards come home
        result = func(*args, **kwargs)
        on_card = any(isinstance(each, Tensor) and each.is_meta for each in tree_leaves(result))
        if on_card and not func.is_view and kind not in _NO_KERNEL:
            if kind in _DENSE:
                self.launch()
            elif kind in _GATHERS:
                self.launch(args[1:], result, result)
            elif kind is aten.index_put_:
                self.launch(args[1:], args[2])
            else:
                self.launch(args[kind is aten.copy_ :], result)
        return result


def _bytes(tensor: Tensor) -> int:
    """A dimension that is only broadcast is read once."""
    stored = [size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step]
    return torch.Size(stored).numel() * tensor.element_size()


def _inputs(name: str, length: int | None) -> list[Tokens]:
    if length:
        return [Tokens((number,) * length) for number in range(40)]
    pairs = summary_pairs(163, repeats=True)
    tokenizer, texts = word_tokenizer(pairs, name == "qwen3"), list(dict.fromkeys(texts_of(pairs)))
    encoded = (
        tokenizer.apply_chat_template([chat(*text) for text in texts])
        if name == "qwen3"
        else tokenizer(texts)
    )
    return [Tokens(tuple(ids)) for ids in encoded["input_ids"]]


def _engines(name: str) -> list[Callable[[], Engine]]:
    with torch.device("meta"):
        model = seeded_model(name, 32000).bfloat16()
    if name == "t5":
        return t5_engines(model, vocabulary_head(model), (4, 5), [(1, 0)])[0][1]
    return classifier_engines(model, 1700, is_chat=name == "qwen3")[1]


@torch.inference_mode()
def counted(name: str, length: int | None) -> Iterator[tuple[str, Counts]]:
    """For the fused engine and its fallback: a middle batch of the summaries, or of inputs of `length`."""
    with patch.object(fused_attention, "can_fuse", lambda device: True):
        builders = _engines(name)[:2]
    for build in builders:
        engine = build()
        batches = list(engine.plan(_inputs(name, length), USUAL_BATCH["cuda"]))
        for _ in range(2):  # the first run also lays out the position tables, which later ones keep
            with _Counting() as counting, patch.object(fused_attention, "launch", counting.launch):
                engine.run(batches[(len(batches) - 1) // 2])
        yield engine.name, counting.counts


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    print(f"One batch of up to {USUAL_BATCH['cuda']:,} tokens")
    for name, length in CASES:
        for engine, counts in counted(name, length):
            work = f"{name}, {f'{length:,} tokens each' if length else 'summaries'}"
            print(
                f"  {work:<28} {engine:<38} {counts.launches:6,} launches {counts.traffic / 1e9:5.0f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
