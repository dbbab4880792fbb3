"""A tagger: characters and words, a bidirectional LSTM and a conditional random field."""

from collections import Counter

import typedtensor as tt
from typedtensor import nn

CORPUS = [
    ("the cat sat on a mat".split(), "D N V P D N".split()),
    ("dogs bark".split(), "N V".split()),
    ("a bird sings loudly".split(), "D N V A".split()),
]


class Vocab:
    def __init__(self, tokens):
        self.itos = ["<pad>"] + [token for token, _ in Counter(tokens).most_common()]
        self.stoi = {token: i for i, token in enumerate(self.itos)}

    def __len__(self):
        return len(self.itos)

    def __call__(self, tokens):
        return [self.stoi[token] for token in tokens]


class CRF(nn.Module):
    def __init__(self, num_tags):
        super().__init__()
        self.start = nn.parameter(tt.zeros(num_tags))
        self.transitions = nn.parameter(tt.randn(num_tags, num_tags) * 0.1)

    def forward(self, emissions, tags, mask):
        if emissions.shape[:2] != tags.shape:
            raise ValueError("the first two axes of emissions and tags must match")
        emissions, tags, mask = emissions.swapaxes(0, 1), tags.T, mask.T
        rows = tt.arange(tags.shape[1])
        alpha = self.start + emissions[0]
        score = alpha[rows, tags[0]]
        for i in range(1, len(emissions)):
            every = alpha.unsqueeze(2) + self.transitions[None] + emissions[i].unsqueeze(1)
            step = (self.transitions[None] + emissions[i].unsqueeze(1))[rows, tags[i - 1], tags[i]]
            score = score + step * mask[i].astype(tt.f32)
            alpha = tt.where(mask[i].unsqueeze(1), every.logsumexp(axis=1), alpha)
        return (alpha.logsumexp(axis=1) - score).mean()


class Tagger(nn.Module):
    def __init__(self, words, tags, word_dim=8, char_dim=5, filters=((2, 4), (3, 7)), hidden=18):
        super().__init__()
        self.words, self.chars = nn.Embedding(words, word_dim), nn.Embedding(128, char_dim)
        self.convs = [nn.Conv1d(char_dim, count, width) for width, count in filters]
        features = word_dim + sum(conv.out_channels for conv in self.convs)
        self.lstm = nn.LSTM(features, hidden // 2, bidirectional=True)
        self.out = nn.Linear(self.lstm.hidden_size * 2, tags)
        self.crf = CRF(tags)

    def forward(self, words, chars, lengths, tags):
        batch, length, _ = chars.shape
        c = self.chars(chars.reshape(batch * length, -1)).swapaxes(1, 2)
        c = tt.concat([conv(c).relu().max(axis=2) for conv in self.convs], axis=1)
        x = tt.concat([self.words(words), c.reshape(batch, length, -1)], axis=-1)
        h, _ = self.lstm(x, lengths=lengths)
        return self.crf(self.out(h), tags, tt.arange(length)[None] < lengths[:, None])


def collate(samples, word_vocab, tag_vocab, width=10):
    sentences, labels = zip(*sorted(samples, key=lambda pair: -len(pair[0])))
    words, lengths = tt.data.pad_sequences([word_vocab(s) for s in sentences])
    tags, _ = tt.data.pad_sequences([tag_vocab(t) for t in labels])
    chars = tt.zeros(*words.shape, width, dtype=tt.i64)
    for i, sentence in enumerate(sentences):
        for j, word in enumerate(sentence):
            chars[i, j, : len(word)] = tt.tensor([ord(letter) for letter in word])
    return words.trace(), chars.trace(), lengths, tags


if __name__ == "__main__":
    word_vocab = Vocab(word for sentence, _ in CORPUS for word in sentence)
    tag_vocab = Vocab(tag for _, tags in CORPUS for tag in tags)
    model = Tagger(len(word_vocab), len(tag_vocab))
    model(*collate(CORPUS, word_vocab, tag_vocab)).backward()
