"""The tape, from one gradient to a fitted line, with no module and no optimizer.

    python examples/tape.py

`typedtensor check` proves each annotation.
"""

from typing import Literal as L

import typedtensor as tt
from typedtensor import NoTape, OwnsTape, Tensor0D, Tensor1D, Tensor2D, nn
from typedtensor.sizes import B, Tp


def gradients_are_a_value() -> None:
    x = tt.tensor([1.0, 2.0, 3.0]).trace()
    y: Tensor0D[OwnsTape] = x.square().sum()  # Only this type has `backward`.
    grads = y.backward()
    print("the gradient of the sum of x² is", grads[x].tolist())

    slope = tt.grad((x**3).sum(), x)  # This gradient owns a tape itself.
    print("the second derivative of x³ is", slope.sum().backward()[x].tolist())


def a_gradient_is_never_lost_in_silence() -> None:
    w = nn.parameter(tt.tensor([2.0, 3.0]))
    data = tt.tensor([5.0, 7.0])
    features = w * data  # No tape, so nothing is recorded: this is inference.
    try:
        features.trace()
    except tt.TapeError as error:
        print("TapeError:", error)
    fixed = (w * features.detach().trace()).sum()
    learning = (w * (w * data.trace())).sum()
    print("with the features as data, w's gradient is", fixed.backward()[w].tolist())
    print("learning through the features, it is", learning.backward()[w].tolist())


def fit_a_line() -> None:
    x = tt.randn(100, 2)
    y = x @ tt.tensor([2.0, -3.0]) + 0.5
    weight, bias = nn.parameter(tt.zeros(2)), nn.parameter(tt.zeros())

    def predict(x: Tensor2D[B, L[2], Tp]) -> Tensor1D[B, Tp]:
        """One function trains and predicts: the result has a tape if the input has."""
        return x @ weight + bias

    for _ in range(100):
        grads = nn.mse_loss(predict(x.trace()), y).backward()
        weight.assign(weight - 0.1 * grads[weight])
        bias.assign(bias - 0.1 * grads[bias])
    errors: Tensor1D[L[100], NoTape] = predict(x) - y
    assert errors.abs().max() < 0.01
    print(f"y = {weight[0].item():.2f} a {weight[1].item():+.2f} b {bias.item():+.2f}")


def main() -> None:
    tt.seed(0)
    gradients_are_a_value()
    a_gradient_is_never_lost_in_silence()
    fit_a_line()


if __name__ == "__main__":
    main()
