"""Saves small Switch and NLLB models with what transformers 4.57.6 makes of them.

It runs in an environment of its own: transformers4.py FOLDER CASES_AS_JSON.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

IDS = torch.randint(3, 60, (3, 14), generator=torch.Generator().manual_seed(0))
# Padding on the left takes slots from the tokens after it, where it takes any.
MASK = torch.ones_like(IDS)
MASK[0, :5] = MASK[2, 10:] = 0


@torch.no_grad()
def record(folder, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    for name, tensor in model.named_parameters():
        if name.endswith("bias") or "classifier" in name:
            tensor.normal_(0, 0.3)
    model.save_pretrained(folder, safe_serialization=folder.name != "pickled")

    x = torch.randn(*IDS.shape, config.d_model)
    ids = IDS.masked_fill(MASK == 0, config.pad_token_id)
    saved = {"x": x, "ids": ids, "mask": MASK, "targets": IDS[:, :9].contiguous()}
    for name, block in model.named_modules():
        if not hasattr(block, "experts"):
            continue
        stack, _, index = name.removeprefix("model.").split(".")[:3]
        padding = [] if config.model_type == "switch_transformers" else [MASK.flatten() == 0]
        saved[f"{stack}.{index}"] = block(x, *padding)[0]
        block.router.expert_capacity = config.expert_capacity  # which a call may have replaced

    batch = {"input_ids": ids, "attention_mask": MASK}
    saved["logits"] = model(
        **batch, decoder_input_ids=saved["targets"], output_router_logits=False
    ).logits
    saved["generated"] = model.generate(**batch, max_new_tokens=8, do_sample=False)
    save_file(saved, folder / "expected.tensors")


assert transformers.__version__ == "4.57.6"
for case, case_settings in json.loads(sys.argv[2]).items():
    record(Path(sys.argv[1], case), case_settings)
