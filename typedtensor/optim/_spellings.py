"""What to write in place of the names and arguments of `torch.optim` and of its optimizers."""

from typing import Final, NoReturn

from .._tensor.explaining import Calls, for_each_name, missing_from

GROUPS: Final = "`opt.group(predicate, lr_scale=, weight_decay=)` gives some their own settings"

_NAMES: Final = for_each_name(
    {
        "lr_scheduler": (
            "pass a function of the step as `lr=`, such as `optim.cosine(1e-3, steps)`, "
            "`optim.warmup` or `optim.step_decay`, or assign `opt.lr`"
        ),
        "swa_utils": "use `optim.ema_update(average, model, decay=)`",
        "Adadelta Adafactor Adagrad Adamax LBFGS NAdam RAdam SparseAdam": (
            "the optimizers are SGD, Adam, AdamW and RMSprop"
        ),
    }
)
METHODS: Final = for_each_name(
    {
        "zero_grad": "leave it out, and write `opt.step(loss.backward())`",
        "param_groups add_param_group": f"`opt.lr` is the learning rate, and {GROUPS}",
        "state": "use `.state_dict()`",
    }
)
ARGUMENTS: Final = Calls(
    for_each_name(
        {
            "params": "pass the model itself, as in `optim.Adam(model)`",
            "fused foreach capturable": "`@tt.compile` on the step fuses the update",
        }
    ),
    {"step": "write `opt.step(loss.backward())`, since gradients are a value"},
)


def missing_name(name: str) -> NoReturn:
    """The package's `__getattr__`."""
    missing_from("typedtensor.optim", name, _NAMES.get(name))
