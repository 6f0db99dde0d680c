"""A language model that is small enough to train at every start: an embedding, one hidden layer and an output layer."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

CONTEXT = 8
VOCABULARY = 256
EMBEDDING = 8
HIDDEN = 48
TEXT = (
    b"the quick brown fox jumps over a lazy dog, and asks its gateway for one more token. "
    b"two workers share the load, so no request is lost when either of them crashes. "
    b"calls that arrive together run as one batch, while streams flow until their readers leave. "
)

Floats = NDArray[np.float32]
Tokens = NDArray[np.uint8]


class Network:
    def __init__(self) -> None:
        # The seed is fixed, so every worker learns the same weights.
        random = np.random.default_rng(0)
        shapes = [(VOCABULARY, EMBEDDING), (CONTEXT * EMBEDDING, HIDDEN), (HIDDEN, VOCABULARY)]
        self._weights = [0.2 * random.standard_normal(shape, np.float32) for shape in shapes]
        self._train(sliding_window_view(np.frombuffer(TEXT + TEXT[:CONTEXT], np.uint8), CONTEXT + 1))

    def unknown_token(self, context: Tokens) -> int | None:
        return next((token for token in context.tobytes() if token not in TEXT), None)

    def logits(self, contexts: Tokens) -> Floats:
        """Takes a row of tokens for each input, and gives a row with a score for each possible next token."""
        return self._forward(contexts)[-1]

    def _forward(self, contexts: Tokens) -> tuple[Floats, Floats, Floats]:
        embeddings, hidden_weights, output_weights = self._weights
        embedded = embeddings[contexts].reshape(len(contexts), -1)
        hidden = np.tanh(embedded @ hidden_weights)
        return embedded, hidden, hidden @ output_weights

    def _train(self, windows: Tokens, steps: int = 120, rate: float = 0.5, momentum: float = 0.9) -> None:
        """Gradient descent on the cross-entropy of each window's last token."""
        contexts, targets = windows[:, :-1], windows[:, -1]
        embeddings, hidden_weights, output_weights = self._weights
        velocities = [np.zeros_like(weights) for weights in self._weights]
        for _ in range(steps):
            embedded, hidden, logits = self._forward(contexts)
            d_logits = np.exp(logits - logits.max(axis=1, keepdims=True))
            d_logits /= d_logits.sum(axis=1, keepdims=True)
            d_logits[np.arange(len(targets)), targets] -= 1
            d_hidden = d_logits @ output_weights.T * (1 - hidden**2)
            d_embeddings = np.zeros_like(embeddings)
            np.add.at(d_embeddings, contexts, (d_hidden @ hidden_weights.T).reshape(-1, CONTEXT, EMBEDDING))
            gradients = [d_embeddings, embedded.T @ d_hidden, hidden.T @ d_logits]
            for weights, velocity, gradient in zip(self._weights, velocities, gradients, strict=True):
                velocity *= momentum
                velocity -= rate / len(targets) * gradient
                weights += velocity
