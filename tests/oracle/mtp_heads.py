"""Trains an MTP head for a qwen3_5 target and drafts with it, through the speculators package's layer."""

import copy

import torch
from torch.nn import functional

STORED_NAMES = {
    "hidden_layernorm": "mtp.pre_fc_norm_hidden",
    "token_layernorm": "mtp.pre_fc_norm_embedding",
    "input_proj": "mtp.fc",
    "final_layernorm": "mtp.norm",
}


class MtpHead(torch.nn.Module):
    """The pair of the state at t and the token at t + 1 lies at position t, as in vLLM."""

    def __init__(self, target):
        from speculators.models.mtp.model_definitions import mtp_model_classes

        super().__init__()
        self.text_model = [target.get_decoder()]  # In a list, its parameters are not the head's.
        self.lm_head = target.get_output_embeddings().weight.detach()
        config = copy.copy(self.text_model[0].config)
        config._attn_implementation = "eager"
        self.layer = mtp_model_classes[config.model_type].first_layer_class(config)
        # Every weight differs from the others, so that a swapped or misread one changes the drafts.
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter, std=0.3 if parameter.dim() == 1 else parameter.shape[-1] ** -0.5)

    @torch.no_grad()
    def final_states(self, tokens):
        return self.text_model[0](tokens[None], use_cache=False).last_hidden_state[0]

    def forward(self, states, next_tokens):
        count, model = len(states), self.text_model[0]
        rope = model.rotary_emb(states[None], torch.arange(count).expand(3, 1, count))
        causal = torch.full((1, 1, count, count), -torch.inf).triu(1)
        embedded = model.embed_tokens(next_tokens).detach()
        return self.layer(states[None], embedded[None], attention_mask=causal, position_embeddings=rope)[0]

    def learn(self, texts, steps, depth=2):
        """Each further depth reads the head's own states. The weights end rounded to BF16, as they are stored."""
        of_target = [self.final_states(tokens) for tokens in texts]
        optimiser = torch.optim.AdamW(self.parameters(), 5e-3)
        for _ in range(steps):
            for tokens, states in zip(texts, of_target, strict=True):
                loss = 0
                for ahead in range(1, depth + 1):
                    states = self(states[: len(tokens) - ahead - 1], tokens[ahead:-1])
                    loss += functional.cross_entropy(states @ self.lm_head.T, tokens[ahead + 1 :])
                loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        self.bfloat16().float()

    @torch.no_grad()
    def drafts(self, tokens, count):
        """The greedy drafts after the last of `tokens`."""
        states, next_tokens = self.final_states(tokens[:-1]), tokens[1:]
        for _ in range(count):
            own = self(states, next_tokens)[-1:]
            states = torch.cat([states, own])
            next_tokens = torch.cat([next_tokens, (own @ self.lm_head.T).argmax(-1)])
        return next_tokens[-count:]

    def stored_tensors(self):
        tensors = {}
        for name, value in self.layer.state_dict().items():
            module = name.split(".")[0]
            stored = name.replace(module, STORED_NAMES[module]) if module in STORED_NAMES else f"mtp.layers.0.{name}"
            tensors[stored] = value.bfloat16().contiguous()
        return tensors
