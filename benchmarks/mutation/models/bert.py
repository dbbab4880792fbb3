"""BERT with its two pre-training heads."""

import math
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import nn, optim

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU, "silu": nn.SiLU}


@dataclass
class BertConfig:
    vocab_size: int = 53
    hidden_size: int = 24
    num_hidden_layers: int = 2
    num_attention_heads: int = 4
    intermediate_size: int = 40
    max_position_embeddings: int = 16
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    dropout: float = 0.1


class Embeddings(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.word = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=0)
        self.position = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size)
        self.position_ids = nn.buffer(tt.arange(config.max_position_embeddings).unsqueeze(0))

    def forward(self, input_ids, token_type_ids=None):
        seq_length = input_ids.shape[1]
        if token_type_ids is None:
            token_type_ids = tt.zeros_like(input_ids)
        embeddings = self.word(input_ids) + self.token_type(token_type_ids)
        embeddings = embeddings + self.position(self.position_ids[:, :seq_length])
        return self.norm(embeddings)


class SelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        if config.hidden_size % config.num_attention_heads != 0:
            raise ValueError("the hidden size is not a multiple of the number of heads")
        self.num_heads = config.num_attention_heads
        self.head_size = int(config.hidden_size / config.num_attention_heads)
        self.all_head_size = self.num_heads * self.head_size
        self.query = nn.Linear(config.hidden_size, self.all_head_size)
        self.key = nn.Linear(config.hidden_size, self.all_head_size)
        self.value = nn.Linear(config.hidden_size, self.all_head_size)
        self.dropout = nn.Dropout(config.dropout)

    def transpose_for_scores(self, x):
        new_shape = x.shape[:-1] + (self.num_heads, self.head_size)
        return x.reshape(*new_shape).permute(0, 2, 1, 3)

    def forward(self, hidden_states, attention_mask=None, output_attentions=False):
        query = self.transpose_for_scores(self.query(hidden_states))
        key = self.transpose_for_scores(self.key(hidden_states))
        value = self.transpose_for_scores(self.value(hidden_states))
        scores = query @ key.swapaxes(-1, -2) / math.sqrt(self.head_size)
        if attention_mask is not None:
            scores = scores + attention_mask
        probs = self.dropout(scores.softmax(axis=-1))
        context = (probs @ value).permute(0, 2, 1, 3)
        context = context.reshape(*context.shape[:-2], self.all_head_size)
        return (context, probs) if output_attentions else (context,)


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.attention = SelfAttention(config)
        self.attention_output = nn.Linear(config.hidden_size, config.hidden_size)
        self.attention_norm = nn.LayerNorm(config.hidden_size)
        self.intermediate = nn.Linear(config.hidden_size, config.intermediate_size)
        self.act = ACTIVATIONS[config.hidden_act]()
        self.output = nn.Linear(config.intermediate_size, config.hidden_size)
        self.output_norm = nn.LayerNorm(config.hidden_size)

    def forward(self, hidden_states, attention_mask=None, output_attentions=False):
        outputs = self.attention(hidden_states, attention_mask, output_attentions)
        attended = self.attention_norm(self.attention_output(outputs[0]) + hidden_states)
        result = self.output_norm(self.output(self.act(self.intermediate(attended))) + attended)
        return (result,) + outputs[1:]


@dataclass
class PreTrainingOutput:
    loss: tt.Tensor | None = None
    prediction_logits: tt.Tensor | None = None
    attentions: tuple = ()


class BertForPreTraining(nn.Module):
    def __init__(self, config: BertConfig):
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = [Layer(config) for _ in range(config.num_hidden_layers)]
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.next_sentence = nn.Linear(config.hidden_size, 2)
        self.bias = nn.parameter(tt.zeros(config.vocab_size))

    def forward(self, input_ids, attention_mask, labels=None, is_next=None, attentions=False):
        extended_mask = (1.0 - attention_mask[:, None, None, :].astype(tt.f32)) * -1e4
        hidden_states = self.embeddings(input_ids)
        all_attentions = ()
        for layer in self.layers:
            outputs = layer(hidden_states, extended_mask, attentions)
            hidden_states = outputs[0]
            if attentions:
                all_attentions += (outputs[1],)
        pooled = self.pooler(hidden_states[:, 0]).tanh()
        logits = hidden_states @ self.embeddings.word.weight.T + self.bias
        loss = None
        if labels is not None:
            loss = nn.cross_entropy(logits.reshape(-1, self.config.vocab_size), labels.reshape(-1))
            loss = loss + nn.cross_entropy(self.next_sentence(pooled), is_next)
        return PreTrainingOutput(loss=loss, prediction_logits=logits, attentions=all_attentions)


if __name__ == "__main__":
    config = BertConfig()
    model = BertForPreTraining(config)
    opt = optim.AdamW(model, lr=1e-3)
    ids = tt.randint(3, 7, low=1, high=config.vocab_size)
    masked = tt.rand(3, 7) < 0.3
    batch = {
        "input_ids": ids.masked_fill(masked, 1).trace(),
        "attention_mask": ids != 0,
        "labels": ids.masked_fill(~masked, -100),
        "is_next": tt.randint(3, high=2),
    }
    opt.step(model(**batch).loss.backward())
    out = model(ids, ids != 0, attentions=True)
    rollout = out.attentions[1].mean(axis=1) @ out.attentions[0].mean(axis=1)
    print((out.prediction_logits.argmax(axis=-1) == ids).astype(tt.f32).mean().item())
