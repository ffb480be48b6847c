"""Measures how far --quantize and llama.cpp's formats move granite from its unquantised self.

The figure is the mean KL divergence of the next token, in nats, from the f32 model in transformers.
llama.cpp's weights are expanded and run in that same model, so its own rounding of activations is
left out, in its favour. moegate's figures are of its real kernels.
"""

import argparse
import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

import moegate
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.serve_benchmark import GRANITE, PEER_TYPES
from moegate.server import runners

LENGTH = 256
# The modules of attention, by their names in a GGUF file.
_ATTENTION = {"attn_q": "q_proj", "attn_k": "k_proj", "attn_v": "v_proj", "attn_output": "o_proj"}


def load_gguf(model: Any, peer: LlamaCpp, file: Path, experts: bool) -> float:
    """Copies the file's experts, or its other matrices, into `model`. Returns their bits."""
    sys.path.append(str(peer.source / "gguf-py"))
    gguf = importlib.import_module("gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    bits = 0

    def read(name: str) -> torch.Tensor:
        nonlocal bits
        tensor = tensors[name + ".weight"]
        bits += 8 * int(tensor.n_bytes)
        return torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))

    if not experts:
        model.lm_head.weight.copy_(read("token_embd"))
    for index, layer in enumerate(model.model.layers):
        block, moe = f"blk.{index}.", layer.block_sparse_moe.experts
        if experts:
            halves = read(block + "ffn_gate_exps"), read(block + "ffn_up_exps")
            moe.gate_up_proj.copy_(torch.cat(halves, 1))
            moe.down_proj.copy_(read(block + "ffn_down_exps"))
            continue
        for name, module in _ATTENTION.items():
            matrix = read(block + name)
            if name in ("attn_q", "attn_k"):  # llama.cpp interleaves the two halves of each head.
                matrix = matrix.view(-1, layer.self_attn.head_dim // 2, 2, matrix.shape[1])
                matrix = matrix.transpose(1, 2).flatten(0, 2)
            getattr(layer.self_attn, module).weight.copy_(matrix)
    return bits


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path, help=f"each gives its first {LENGTH} tokens")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/moegate/llama.cpp")
    flags = parser.parse_args()
    transformers.logging.disable_progress_bar()
    folder = Path(huggingface_hub.snapshot_download(GRANITE))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    here = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    texts = [tokenizer((here / file).read_text())["input_ids"][:LENGTH] for file in flags.texts]

    def load_local() -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def predict(model: Any) -> torch.Tensor:
        return torch.cat([model(torch.tensor([text])).logits[0] for text in texts])

    local = load_local()
    reference = predict(local).log_softmax(-1)
    sizes = {name: weight.numel() for name, weight in local.named_parameters()}
    expert_weights = sum(size for name, size in sizes.items() if "experts" in name)
    del local

    def divergence(logits: torch.Tensor) -> str:
        return f"{(reference.exp() * (reference - logits.log_softmax(-1))).sum(-1).mean():13.4f}"

    print(f"{len(reference)} tokens\n{'':8} {'expert bits':>11} {'experts only':>13} {'whole':>13}")
    peer = LlamaCpp(flags.folder, avx2=False)
    for mode in ("int8", "int4"):
        start = time.perf_counter()
        with moegate.up(folder, devices="cpu", quantize=mode) as client:
            seconds = time.perf_counter() - start
            bits: float = 8 * client.describe().services[0].resident_bytes
            experts_only = predict(moegate.from_pretrained(folder, client, dtype=torch.float32))
            model = moegate.from_pretrained(folder, client)
            runner = runners.runner_for(model, client.threads, quantize=True)
            pieces = [runners.Piece(runner.new_cache(), text, len(text)) for text in texts]
            whole = torch.cat([runner.forward([piece])[0] for piece in pieces])
        row = f"{bits / expert_weights:11.2f} {divergence(experts_only)} {divergence(whole)}"
        print(f"{mode:8} {row}  (the experts loaded in {seconds:.1f} s)", flush=True)

        local, file = load_local(), peer.convert(folder, "granite", PEER_TYPES[mode])
        bits = load_gguf(local, peer, file, experts=True)
        row = f"{bits / expert_weights:11.2f} {divergence(predict(local))}"
        load_gguf(local, peer, file, experts=False)
        print(f"{PEER_TYPES[mode]:8} {row} {divergence(predict(local))}", flush=True)
        del local


if __name__ == "__main__":
    main()
