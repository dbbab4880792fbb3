"""Distributions: their draws against SciPy's laws, the tape, and what they refuse."""

import math

import numpy as np
import pytest
from scipy import stats
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import distributions as D
from typedtensor import nn, optim

COUNT = 4000


def seeded():
    return np.random.default_rng(0)


def f64(*numbers):
    return [tt.tensor(x, dtype=tt.f64) for x in numbers]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (D.Normal(1.0, 2.0), stats.norm(1, 2)),
        (D.Laplace(1.0, 2.0), stats.laplace(1, 2)),
        (D.Uniform(1.0, 3.0), stats.uniform(1, 2)),
        (D.Gamma(0.3, 2.0), stats.gamma(0.3, scale=0.5)),
        (D.Gamma(*f64(0.02, 1)), stats.gamma(0.02)),
        (D.Gamma(500.0, 2.0), stats.gamma(500, scale=0.5)),
        (D.Beta(0.5, 3.0), stats.beta(0.5, 3)),
    ],
    ids=lambda law: type(law).__name__,
)
def test_draws_follow_the_law(ours, theirs):
    assert stats.kstest(ours.sample(COUNT, rng=seeded()).numpy(), theirs.cdf).pvalue > 0.01


def test_draws_of_vectors_and_classes():
    covariance, weights = [[2.0, -0.9], [-0.9, 1.0]], tt.tensor([1.0, 0.0, 3.0])
    x = D.MultivariateNormal(tt.tensor([1.0, 5.0]), tt.tensor(covariance)).sample(
        COUNT, rng=seeded()
    )
    np.testing.assert_allclose(np.cov(x.numpy().T), covariance, atol=0.1)
    np.testing.assert_allclose(x.mean(0).numpy(), [1, 5], atol=0.1)
    shares = D.Dirichlet(weights + 0.5).sample(COUNT, rng=seeded()).numpy()
    assert stats.kstest(shares[:, 0], stats.beta(1.5, 4).cdf).pvalue > 0.01
    counts = np.bincount(D.Categorical(weights).sample(COUNT, rng=seeded()).numpy())
    np.testing.assert_allclose(counts / COUNT, [0.25, 0, 0.75], atol=0.02)
    ones = D.Bernoulli(weights / 3).sample(COUNT, rng=seeded()).mean(0)
    np.testing.assert_allclose(ones.numpy(), [1 / 3, 0, 1], atol=0.02)


def test_the_gradient_of_gamma_draws_is_that_of_the_mean():
    shape = tt.tensor([0.2, 4.0]).trace()
    draws = D.Gamma(shape, 2.0).rsample(COUNT, rng=seeded())
    np.testing.assert_allclose(draws.mean(0).sum().backward()[shape].numpy(), 0.5, atol=0.04)


@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16, tt.f16])
def test_a_draw_is_never_on_the_edge(dtype):
    tiny = tt.full(3, value=1e-3, dtype=dtype)
    for law in D.Gamma(tiny, 1.0), D.Beta(tiny, tiny), D.Dirichlet(tiny):
        assert law.log_prob(law.sample(200, rng=seeded())).isfinite().all()


def test_hidden_classes_leave_no_nan():
    logits = tt.tensor([0.0, -math.inf, 1.0]).trace()
    p, q = D.Categorical(logits=logits), D.Categorical(tt.tensor([0.5, 0.0, 0.5]))
    loss = p.entropy() + D.kl_divergence(p, q) + p.log_prob(0)
    assert_close(loss, math.log(2) - math.log(1 + math.e), 1e-6)
    assert_close(loss.backward()[logits], [0.731059, 0, -0.731059], 1e-5)
    assert D.kl_divergence(D.Categorical(tt.ones(3)), p).item() == math.inf


def test_certain_outcomes():
    coin = D.Bernoulli(tt.tensor([0.0, 1.0]))
    assert coin.log_prob(1.0).tolist() == [-math.inf, 0]
    assert coin.entropy().tolist() == [0, 0]
    assert D.Bernoulli(logits=100.0).log_prob(0.0).item() == -100
    assert D.Beta(1.0, 2.0).log_prob(0.0).item() == pytest.approx(math.log(2))


def test_numbers_take_the_dtype_of_the_tensors_they_meet():
    [x] = f64([0.1])
    assert D.kl_divergence(D.Normal(x, 1), D.Normal(0, 1)).item() == pytest.approx(0.005, 1e-12)
    assert D.Normal(0.1, 1.0).log_prob(x).item() == -math.log(2 * math.pi) / 2


class Policy(nn.Module):
    def __init__(self):
        self.mean = nn.Linear(3, 2)
        self.std = nn.parameter(tt.ones(2))

    def forward(self, states):
        return D.Normal(self.mean(states), self.std)


def test_one_tape_serves_every_parameter():
    policy, states = Policy(), tt.randn(5, 3)
    law = policy(states.trace())
    actions = law.sample()
    assert repr(actions).startswith("Tensor2D[5, 2, NoTape")
    for result in law.log_prob(actions), law.entropy(), law.rsample():
        assert result.sum().backward(keep=True)[policy.std].abs().sum() > 0


def test_compiled_steps_draw_as_eager_ones_and_still_check():
    def losses(wrap):
        tt.seed(0)
        policy = Policy()
        opt = optim.SGD(policy, lr=0.01)

        @wrap
        def step(states):
            law = policy(states.trace())
            spread = D.Gamma(law.rsample().softplus(), 1.0).rsample()
            loss = (D.kl_divergence(law, D.Normal(0.0, 1.0)) + spread).mean()
            opt.step(loss.backward())
            return loss.detach()

        found = [step(tt.ones(4, 3)).item() for _ in range(3)]
        policy.std.assign(-1.0)
        with pytest.raises(tt.ConfigError, match="Normal needs `scale` above zero"):
            step(tt.ones(4, 3))
        return found

    assert_close(losses(tt.compile), losses(lambda f: f), 1e-5)


V = tt.tensor([0.5, 0.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(V, 0.0), "`scale` above zero"),
        (lambda: D.Normal(V * math.nan, 1.0), "`loc` without NaN"),
        (lambda: D.Uniform(V, V), "`low` below `high`"),
        (lambda: D.Categorical(V.log()), "name `logits=`"),
        (lambda: D.Categorical(logits=V - math.inf), "a logit above -inf"),
        (lambda: D.Categorical(V, V), "either `probs` or `logits`"),
        (lambda: D.Categorical(V).log_prob(2), "class 2 is out of range"),
        (lambda: D.Categorical(V).log_prob(V), "integer classes"),
        (lambda: D.Categorical(V).rsample(), "no rsample"),
        (lambda: D.Bernoulli(V).log_prob(V), "values of 0 or 1"),
        (lambda: D.Gamma(V, V).log_prob(-V), "values of zero or more"),
        (lambda: D.Dirichlet(V).log_prob(V * 2), "sum to 1"),
        (lambda: D.Normal(V[:, None], 1.0).log_prob(V), r"pair the batch \[2, 1\] with \[2\]"),
        (lambda: D.Normal(V, tt.ones(3)), "2 is not 3"),
        (lambda: D.Normal(V, 1.0).sample(-1), "zero or more"),
        (lambda: D.Normal(tt.arange(2), 1.0), "cannot mix i64"),
        (lambda: D.MultivariateNormal(V, tt.eye(3)), "2 is not 3"),
        (lambda: D.MultivariateNormal(V, tt.ones(2, 2).tril()), "a symmetric matrix"),
        (lambda: D.MultivariateNormal(V, -tt.eye(2)), "not positive definite"),
        (lambda: D.MultivariateNormal(V, scale_tril=tt.ones(2, 2)), "lower triangular"),
        (lambda: D.kl_divergence(D.Normal(V, V), D.Gamma(V, V)), "one family"),
        (lambda: D.kl_divergence(V, V), "`nn.kl_div` takes tensors"),
    ],
)
def test_messages(call, message):
    with pytest.raises(tt.TypedTensorError, match=message):
        call()


def test_checks_can_be_turned_off():
    assert D.Uniform(0.0, 1.0, validate_args=False).log_prob(2.0).item() == -math.inf
