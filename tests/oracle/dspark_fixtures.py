"""Remakes tests/fixtures/dspark with the speculators package: python tests/oracle/dspark_fixtures.py"""

import json
import os
from pathlib import Path
from unittest import mock

import torch
from batches import Batch
from safetensors.torch import save_file
from targets import load_target, plain_rope, tapped_features
from transformers import Qwen3Config
from weights import randomise

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
TARGET, FOLDER = FIXTURES / "models" / "qwen3", FIXTURES / "dspark"
TAPS, LENGTH, DRAFT_TOKENS, DECAY = [0, 2], 100, 7, 4.0
# By name: whether the anchor's row drafts a token. The second case stores only the gradients in KEPT.
CASES = {"from_anchor": True, "after_anchor": False}
KEPT = ("fc.weight", "confidence_head.proj.weight", "confidence_head.proj.bias")


def make_drafter(target, from_anchor):
    from speculators.config import SpeculatorsConfig, VerifierConfig
    from speculators.models.dspark import DSparkDraftModel, DSparkSpeculatorConfig
    from speculators.proposals.greedy import GreedyTokenProposalConfig

    sizes = {"vocab_size": target.config.vocab_size, "hidden_size": target.config.hidden_size, "intermediate_size": 24}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    layers = Qwen3Config(**sizes, rope_parameters=plain_rope(3e3), attn_implementation="eager")
    config = DSparkSpeculatorConfig(
        transformer_layer_config=layers,
        draft_vocab_size=layers.vocab_size,
        block_size=DRAFT_TOKENS if from_anchor else DRAFT_TOKENS + 1,
        sample_from_anchor=from_anchor,
        aux_hidden_state_layer_ids=[tap + 1 for tap in TAPS],
        mask_token_id=layers.vocab_size - 1,
        markov_rank=8,
        speculators_config=SpeculatorsConfig(
            algorithm="dspark",
            proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=DRAFT_TOKENS)],
            default_proposal_method="greedy",
            verifier=VerifierConfig(name_or_path=None, architectures=["Qwen3ForCausalLM"]),
        ),
    )
    drafter = randomise(DSparkDraftModel(config), seed=0)
    with torch.no_grad():
        for parameter in drafter.parameters():
            parameter.copy_(parameter.bfloat16())
        drafter.embed_tokens.weight.copy_(target.get_input_embeddings().weight)
        for head in (drafter.lm_head, drafter.verifier_lm_head):
            head.weight.copy_(target.get_output_embeddings().weight)
    # The target's final states are passed in already normalised.
    drafter.verifier_norm = torch.nn.Identity()
    return drafter


def own_parameters(drafter):
    borrowed = ("embed_tokens.", "lm_head.", "verifier_")
    return {name: value for name, value in drafter.named_parameters() if not name.startswith(borrowed)}


def run(drafter, target, batch):
    """The loss of DeepSpec's recipe, the logits before the Markov head, and the gradients."""
    from speculators.losses import resolve_loss_config

    with torch.no_grad():
        features = tapped_features(target, batch, TAPS)[None]
        final_states = target.model(batch.tokens[None]).last_hidden_state
    inputs = (
        features,
        batch.tokens[None],
        batch.supervised[None],
        final_states,
        torch.zeros(1, LENGTH, dtype=torch.long),
    )
    losses = resolve_loss_config(json.dumps({"ce": 0.1, "tv": 0.9}), "eager")
    anchors = (batch.anchors, torch.ones_like(batch.anchors, dtype=torch.bool))
    with mock.patch("speculators.models.dflash.core.select_anchors", return_value=anchors):
        count = len(batch.anchors)
        loss = drafter(*inputs, loss_config=losses, tv_loss_fn=losses["tv"][0], gamma=DECAY, max_anchors=count)[1]
        logits = drafter._backbone_forward(*inputs, max_anchors=count)[1].detach()
    # speculators divides by the number of positions, and Draftsmith by the sum of their weights.
    loss = loss / torch.exp(-torch.arange(DRAFT_TOKENS) / DECAY).mean()
    parameters = own_parameters(drafter)
    gradients = dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))
    return loss.detach().reshape(1), logits.view(count, drafter.block_size, -1)[:, -DRAFT_TOKENS:], gradients


@torch.no_grad()
def chained_drafts(drafter, logits, previous):
    drafts = []
    for position in range(DRAFT_TOKENS):
        previous = (
            logits[:, position] + drafter.markov_head.markov_w2(drafter.markov_head.markov_w1(previous))
        ).argmax(-1)
        drafts.append(previous)
    return torch.stack(drafts, dim=1)


def main():
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    torch.manual_seed(0)
    target = load_target(TARGET)
    # There are more labels than fit in one chunk of the loss.
    batch = Batch(
        torch.randint(target.config.vocab_size - 1, [LENGTH]),
        torch.tensor([0, LENGTH]),
        torch.ones(LENGTH, dtype=torch.long),
        torch.arange(3, LENGTH - DRAFT_TOKENS - 1),
    )
    case = batch.to_tensors()
    for name, from_anchor in CASES.items():
        drafter = make_drafter(target, from_anchor)
        loss, logits, gradients = run(drafter, target, batch)
        case |= {f"{name}.{key}": gradients[key].contiguous() for key in (gradients if from_anchor else KEPT)}
        case |= {
            f"{name}.loss": loss,
            f"{name}.drafts": chained_drafts(drafter, logits, batch.tokens[batch.anchors]).int(),
        }
        drafter.config.save_pretrained(FOLDER / name)
        (FOLDER / name / "config.py").unlink(missing_ok=True)
        weights = {key: value.detach().bfloat16() for key, value in own_parameters(drafter).items()}
        save_file(weights, FOLDER / name / "model.safetensors", {"format": "pt"})
    save_file(case, FOLDER / "case.safetensors")


if __name__ == "__main__":
    main()
