"""A recurrent translator with additive attention, teacher forcing and beam search."""

import random

import typedtensor as tt
from typedtensor import nn, optim

PAD, SOS = 0, 1


class Encoder(nn.Module):
    def __init__(self, vocab, emb_dim, enc_dim, dec_dim, layers=2, bidirectional=True):
        super().__init__()
        self.directions = 2 if bidirectional else 1
        self.output_dim = enc_dim * self.directions
        self.embedding = nn.Embedding(vocab, emb_dim, padding_idx=PAD)
        self.rnn = nn.GRU(emb_dim, enc_dim, num_layers=layers, bidirectional=bidirectional)
        self.fc = nn.Linear(self.output_dim, dec_dim)

    def forward(self, src, lengths):
        outputs, hidden = self.rnn(self.embedding(src), lengths=lengths)
        if self.directions == 2:
            last = tt.concat((hidden[-2, :, :], hidden[-1, :, :]), axis=1)
        else:
            last = hidden[-1]
        return outputs, self.fc(last).tanh()


class Attention(nn.Module):
    def __init__(self, memory_dim, dec_dim, attn_dim):
        super().__init__()
        self.attn = nn.Linear(memory_dim + dec_dim, attn_dim)
        self.v = nn.Linear(attn_dim, 1, bias=False)

    def forward(self, hidden, memory, mask):
        hidden = hidden.unsqueeze(1).tile(1, memory.shape[1], 1)
        energy = self.attn(tt.concat((hidden, memory), axis=2)).tanh()
        weights = self.v(energy).squeeze(2).masked_fill(~mask, -1e10).softmax(axis=1)
        return (weights.unsqueeze(1) @ memory).squeeze(1), weights


class Decoder(nn.Module):
    def __init__(self, vocab, emb_dim, memory_dim, dec_dim, attention):
        super().__init__()
        self.vocab = vocab
        self.attention = attention
        self.embedding = nn.Embedding(vocab, emb_dim)
        self.cell = nn.LSTMCell(memory_dim + emb_dim, dec_dim)
        self.fc_out = nn.Linear(memory_dim + dec_dim + emb_dim, vocab)

    def forward(self, token, state, memory, mask):
        embedded = self.embedding(token)
        context, weights = self.attention(state[0], memory, mask)
        h, c = self.cell(tt.concat((embedded, context), axis=1), state)
        return self.fc_out(tt.concat((h, context, embedded), axis=1)), (h, c), weights


class Seq2Seq(nn.Module):
    def __init__(self, encoder, decoder):
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, src, lengths, trg, teacher_forcing=0.5):
        batch_size, trg_len = trg.shape
        outputs = tt.zeros(batch_size, trg_len, self.decoder.vocab)
        memory, hidden = self.encoder(src, lengths)
        state = (hidden, tt.zeros_like(hidden))
        token = trg[:, 0]
        coverage, penalty = tt.zeros(*src.shape), 0.0
        for t in range(1, trg_len):
            output, state, weights = self.decoder(token, state, memory, src != PAD)
            outputs[:, t] = output
            penalty += tt.minimum(weights, coverage).sum(axis=1).mean()
            coverage = coverage + weights
            token = trg[:, t] if random.random() < teacher_forcing else output.argmax(1)
        return outputs, penalty

    def beam_search(self, src, lengths, beams=4, max_len=3):
        batch, vocab = src.shape[0], self.decoder.vocab
        memory, hidden = self.encoder(src, lengths)
        memory, hidden, mask = (
            t.repeat_interleave(beams, axis=0) for t in (memory, hidden, src != PAD)
        )
        state = (hidden, tt.zeros_like(hidden))
        scores = tt.zeros(batch, beams)
        scores[:, 1:] = -1e9
        tokens = tt.full(batch * beams, 1, value=SOS, dtype=tt.i64)
        for _ in range(max_len):
            logits, state, _ = self.decoder(tokens[:, -1], state, memory, mask)
            total = scores.unsqueeze(-1) + logits.log_softmax(axis=-1).reshape(batch, beams, vocab)
            scores, best = total.reshape(batch, -1).topk(beams, axis=1)
            origin = (best // vocab + tt.arange(batch).unsqueeze(1) * beams).reshape(-1)
            tokens = tt.concat([tokens[origin], (best % vocab).reshape(-1, 1)], axis=1)
            state = tuple(s[origin] for s in state)
            if (tokens[:, -1] == PAD).all().item():
                break
        return tokens.reshape(batch, beams, -1)[:, 0]


SRC_VOCAB, TRG_VOCAB = 19, 23
EMB_DIM, ENC_DIM, DEC_DIM, ATTN_DIM = 6, 5, 9, 11

if __name__ == "__main__":
    encoder = Encoder(SRC_VOCAB, EMB_DIM, ENC_DIM, DEC_DIM)
    attention = Attention(encoder.output_dim, DEC_DIM, ATTN_DIM)
    model = Seq2Seq(encoder, Decoder(TRG_VOCAB, EMB_DIM, encoder.output_dim, DEC_DIM, attention))
    opt = optim.Adam(model)
    src, trg = tt.randint(3, 7, low=1, high=SRC_VOCAB), tt.randint(3, 8, low=1, high=TRG_VOCAB)
    lengths = tt.tensor([7, 5, 2])
    output, penalty = model(src.trace(), lengths, trg.trace())
    flat = output[:, 1:].reshape(-1, output.shape[-1])
    loss = nn.cross_entropy(flat, trg[:, 1:].reshape(-1), ignore_index=PAD) + 0.1 * penalty
    opt.step(loss.backward().clip_norm(1.0))
    model.beam_search(src, lengths)
