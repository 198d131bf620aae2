"""The update rules, as pure functions of one weight.

A rule takes `held` (the weight, then its state, which starts at zero), the gradient `g`, the
`step` counted from 1, the learning rate and its options. It returns the new `held`. It has no
branches and uses only arithmetic and `talweg.rules.operations`, so the same function runs on
numbers, on tensors and in compiled kernels. Options default to `torch.optim`'s values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from talweg.rules.operations import exp, magnitude, maximum, power, sign, sqrt, where

Values = tuple[float, ...]
Update = Callable[[Values, float, float, float, Values], Values]


@dataclass(frozen=True)
class Rule:
    update: Update
    state: tuple[str, ...]
    """The names of what is held after the weight."""
    options: Mapping[str, float]
    rate: float
    """A learning rate that suits standardised features."""
    adaptive: bool
    """If false, steps grow with the gradient, and `rate` is for a curvature of 1."""


RULES: dict[str, Rule] = {}
VARIANTS: dict[str, Rule] = {}
"""Rules for the options of `torch.optim` that table training does not offer."""
SQUARES = {"sum", "square_avg", "acc_delta", "exp_avg_sq", "max_exp_avg_sq", "exp_avg_var"}
"""The state that is a sum or a mean of squares. In 8 bits it has no sign, and a wider range."""


def rule(
    state: str, options: Mapping[str, float], rate: float, adaptive: bool = True
) -> Callable[[Update], Update]:
    """Enrol an update, which makes it an `--optimizer` and a subject of the common tests."""

    def enrol(update: Update) -> Update:
        RULES[update.__name__] = Rule(update, tuple(state.split()), options, rate, adaptive)
        return update

    return enrol


def variant(base: str, state: str = "", **options: float) -> Callable[[Update], Update]:
    """Enrol an update whose state and options follow those of the rule or variant `base`."""

    def enrol(update: Update) -> Update:
        extended = (RULES | VARIANTS)[base]
        VARIANTS[update.__name__] = replace(
            extended,
            update=update,
            state=(*extended.state, *state.split()),
            options={**extended.options, **options},
        )
        return update

    return enrol


def decayed(w: float, lr: float, weight_decay: float) -> float:
    """Decoupled weight decay (Loshchilov and Hutter, 2019)."""
    return w * (1 - lr * weight_decay)


def _average(old: float, new: float, memory: float) -> float:
    return memory * old + (1 - memory) * new


def _friction(change: float) -> float:
    return 1 / (1 + exp(-magnitude(change)))


def _adam_direction(m: float, v: float, step: float, options: Values) -> float:
    beta1, beta2, eps = options[0], options[1], options[2]
    m_correction = 1 / (1 - power(beta1, step))
    v_correction = 1 / (1 - power(beta2, step))
    return m * m_correction / (sqrt(v * v_correction) + eps)


def _moments(m: float, v: float, g: float, options: Values) -> Values:
    return _average(m, g, options[0]), _average(v, g * g, options[1])


@rule("", {}, rate=1.0, adaptive=False)
def sgd(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    return (held[0] - lr * g,)


@rule("momentum_buffer", {"momentum": 0.9}, rate=0.1, adaptive=False)
def momentum(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, velocity = held
    velocity = options[0] * velocity + g
    return w - lr * velocity, velocity


@rule("momentum_buffer", {"momentum": 0.9}, rate=0.1, adaptive=False)
def nesterov(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, velocity = held
    velocity = options[0] * velocity + g
    return w - lr * (g + options[0] * velocity), velocity


@rule("sum", {"eps": 1e-10}, rate=0.1)
def adagrad(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, squares = held
    squares = squares + g * g
    return w - lr * g / (sqrt(squares) + options[0]), squares


@rule("square_avg acc_delta", {"rho": 0.9, "eps": 1e-6}, rate=1.0)
def adadelta(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, v, moves = held
    rho, eps = options
    v = _average(v, g * g, rho)
    move = sqrt((moves + eps) / (v + eps)) * g
    return w - lr * move, v, _average(moves, move * move, rho)


@rule("square_avg", {"alpha": 0.99, "eps": 1e-8}, rate=0.002)
def rmsprop(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, v = held
    alpha, eps = options
    v = _average(v, g * g, alpha)
    return w - lr * g / (sqrt(v) + eps), v


@rule("square_avg", {"beta": 0.9, "eps": 1e-8}, rate=0.002)
def casgd(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    """Lines 8 to 10 of CASGD's Algorithm 1 (Vaswani): RMSprop with `eps` under the root."""
    w, v = held
    beta, eps = options
    v = _average(v, g * g, beta)
    return w - lr * g / sqrt(eps + v), v


_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


@rule("exp_avg exp_avg_sq", _ADAM, rate=0.004)
def adam(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, m, v = held
    m, v = _moments(m, v, g, options)
    return w - lr * _adam_direction(m, v, step, options), m, v


@rule("exp_avg exp_avg_sq", _ADAM | {"weight_decay": 0.01}, rate=0.004)
def adamw(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, m, v = held
    return adam((decayed(w, lr, options[3]), m, v), g, step, lr, options)


@rule("exp_avg exp_avg_sq max_exp_avg_sq", _ADAM, rate=0.004)
def amsgrad(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, m, v, peak = held
    m, v = _moments(m, v, g, options)
    peak = maximum(peak, v)
    return w - lr * _adam_direction(m, peak, step, options), m, v, peak


@rule("exp_avg exp_avg_var", _ADAM, rate=0.004)
def adabelief(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    """Adam over the gradient's distance from its running mean, without rectification."""
    w, m, v = held
    beta1, beta2, eps = options
    m = _average(m, g, beta1)
    v = _average(v, (g - m) * (g - m), beta2) + eps
    return w - lr * _adam_direction(m, v, step, options), m, v


@rule("exp_avg exp_avg_sq grad_1", _ADAM, rate=0.008)
def diffgrad(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    """Adam's step times `sigmoid(|g1 - g|)`, where `g1` is the previous gradient."""
    w, m, v, g1 = held
    m, v = _moments(m, v, g, options)
    return w - lr * _friction(g1 - g) * _adam_direction(m, v, step, options), m, v, g


@rule("exp_avg exp_avg_sq grad_1 grad_2 grad_3", _ADAM | {"beta3": 0.999, "r": 0.1}, rate=0.004)
def adadb(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    """Adam's step times `s` where the gradient changed sign, and `1 + r * s` elsewhere.

    `s = sigmoid(|β3(g1 - g) + β3²(g2 - g1) + β3³(g3 - g2)|)` over the last three gradients
    (Khan, Jawad and Khan, IEEE Access 2021).
    """
    w, m, v, g1, g2, g3 = held
    beta3, r = options[3], options[4]
    m, v = _moments(m, v, g, options)
    s = _friction(beta3 * (g1 - g + beta3 * (g2 - g1 + beta3 * (g3 - g2))))
    friction = where(sign(g) == sign(g1), 1 + r * s, s)
    return w - lr * friction * _adam_direction(m, v, step, options), m, v, g, g1, g2


@variant("momentum", dampening=0.0)
def damped_momentum(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    return momentum(held, where(step > 1, (1 - options[1]) * g, g), step, lr, options)


@variant("adagrad", lr_decay=0.0)
def slowing_adagrad(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    return adagrad(held, g, step, lr / (1 + (step - 1) * options[1]), options)


@variant("rmsprop", "grad_avg")
def centered_rmsprop(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    w, v, mean = held
    alpha, eps = options
    v, mean = _average(v, g * g, alpha), _average(mean, g, alpha)
    return w - lr * g / (sqrt(v - mean * mean) + eps), v, mean


def _with_momentum(
    update: Update, held: Values, g: float, step: float, lr: float, options: Values
) -> Values:
    # From a weight of 0 at a rate of -1, an update returns its own direction.
    direction, *state = update((0.0, *held[1:-1]), g, step, -1.0, options[:-1])
    w, velocity = momentum((held[0], held[-1]), direction, step, lr, options[-1:])
    return w, *state, velocity


@variant("rmsprop", "momentum_buffer", momentum=0.0)
def rmsprop_momentum(held: Values, g: float, step: float, lr: float, options: Values) -> Values:
    return _with_momentum(rmsprop, held, g, step, lr, options)


@variant("centered_rmsprop", "momentum_buffer", momentum=0.0)
def centered_rmsprop_momentum(
    held: Values, g: float, step: float, lr: float, options: Values
) -> Values:
    return _with_momentum(centered_rmsprop, held, g, step, lr, options)
