"""What to write in place of the names and arguments of `torch.nn` and `torch.optim`."""

from typing import Final

from .advice import LINALG, for_each_name, for_function

_LOSSES: Final = {
    "CrossEntropyLoss": "cross_entropy",
    "CTCLoss": "ctc_loss",
    "NLLLoss": "nll_loss",
    "MSELoss": "mse_loss",
    "L1Loss": "l1_loss",
    "HuberLoss": "huber_loss",
    "SmoothL1Loss": "smooth_l1_loss",
    "KLDivLoss": "kl_div",
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
}
_FUNCTIONS: Final = {
    "CosineSimilarity": "cosine_similarity",
    "GaussianNLLLoss": "gaussian_nll_loss",
    "MarginRankingLoss": "margin_ranking_loss",
    "PairwiseDistance": "pairwise_distance",
    "PixelShuffle": "pixel_shuffle",
    "PixelUnshuffle": "pixel_unshuffle",
    "TripletMarginLoss": "triplet_margin_loss",
    "Unfold": "unfold",
}
_NN_NAMES: Final = for_each_name(
    {
        "Parameter": "use `nn.parameter(tensor)`",
        "Buffer": "use `nn.buffer(tensor)`",
        "functional": (
            "the functions are in `nn` itself, and activations are methods, as in `x.relu()`"
        ),
        "scaled_dot_product_attention": "use `nn.attention`",
        "utils": "clip with `grads.clip_norm(limit)`, and pad with `tt.data.pad_sequences`",
        "ModuleList ParameterList": "assign a plain list",
        "ModuleDict ParameterDict": "assign a plain dict",
        "elu": "use the layer, as in `nn.ELU()(x)`",
        "relu6 hardtanh Hardtanh": "use `x.clamp(low, high)`",
        "Unflatten GLU": "`Sequential` takes functions, such as `lambda x: x.unflatten(1, (8, 7))`",
        **{name: f"call the function `nn.{ours}`" for name, ours in _FUNCTIONS.items()},
        **{
            f"{kind}Pad{rank}d": "use `x.pad(widths, mode=)`, or a layer's `padding_mode`"
            for kind in ("Zero", "Constant", "Reflection", "Replication", "Circular")
            for rank in "123"
        },
        "mish prelu": "use the layer, `nn.Mish` or `nn.PReLU`",
        "upsample upsample_nearest upsample_bilinear": "use `nn.interpolate`",
        "gumbel_softmax": "use `((logits - (-tt.rand_like(logits).log()).log()) / tau).softmax()`",
        "Transformer TransformerEncoder TransformerDecoder": (
            "keep a list of `nn.TransformerEncoderLayer` or `DecoderLayer`, and loop over it"
        ),
        "DataParallel parallel": "use `tt.distributed`, with `opt.step(world.average(grads))`",
        **{name: f"call `nn.{ours}(input, target)`" for name, ours in _LOSSES.items()},
    }
)
NN_METHODS: Final = for_each_name(
    {
        "register_buffer": "assign `nn.buffer(tensor)` to an attribute",
        "register_parameter": "assign `nn.parameter(tensor)` to an attribute",
        "add_module register_module set_submodule": "assign the layer to an attribute",
        "append": "collect the layers in a list, and write `nn.Sequential(*layers)`",
        "requires_grad_": "use `.freeze()` or `.unfreeze()`",
        "zero_grad": "leave it out, since `backward` returns new gradients each time",
        "flatten_parameters": "leave it out",
        "apply reset_parameters": "loop over `.modules()`, or give a layer `weight_init=`",
        "children named_children": "use `.named_modules()`, or iterate over a `Sequential`",
        "get_submodule": "use `dict(model.named_modules())[name]`",
        "get_parameter": "use `dict(model.named_parameters())[name]`",
        "compile": "put `@tt.compile` on the whole step",
        "buffers get_buffer": "use `.named_buffers()`",
        "training": "ask `self.is_training(x)`, which holds when `x` owns a tape",
        "device": "use `.parameters()[0].device`",
        "cpu cuda": "use `.to(device)`",
        "register_full_backward_hook register_backward_hook": (
            "keep the layer's result in a forward hook, and ask `tt.grad(loss, result)`"
        ),
        "from_pretrained": "make the module, then use `tt.load(path, module)` or `weight.assign`",
    }
)
_INVERTED: Final = "in which `True` means attend, so invert a mask of what to ignore with `~`"
NN_KEYWORDS: Final = for_each_name(
    {
        "inplace": "leave it out, since every op gives a new tensor",
        "requires_grad": "`nn.buffer(tensor)` makes a variable that is not trained",
        "is_causal tgt_is_causal": "write `causal=`",
        "attn_mask src_mask tgt_mask": f"write `mask=`, {_INVERTED}",
        "key_padding_mask src_key_padding_mask tgt_key_padding_mask": (
            f"write `key_mask=`, {_INVERTED}"
        ),
        "memory_key_padding_mask": f"write `memory_key_mask=`, {_INVERTED}",
        "hx": "write `state=`",
    }
)
NN_USAGE: Final = {
    "to": 'it takes one device or dtype, as in `.to("cuda")`',
    **dict.fromkeys(
        ["TransformerEncoderLayer", "TransformerDecoderLayer"],
        f"a mask goes by keyword, as `mask=`, {_INVERTED}; or write `causal=True`",
    ),
    "train": "write `.train()` or `.eval()`",
    **dict.fromkeys(["ReLU", "ReLU6", "SiLU"], "it takes none, since no op works in place"),
}
_INITIALIZERS: Final = {
    "normal_": "Normal(mean, std)",
    "trunc_normal_": "Normal(mean, std)",
    "uniform_": "Uniform(min, max)",
    "constant_": "Constant(value)",
    "zeros_": "Zeros()",
    "ones_": "Ones()",
    "xavier_uniform_": "XavierUniform(gain)",
    "xavier_normal_": "XavierNormal(gain)",
    "kaiming_uniform_": "KaimingUniform(gain=2**0.5)",
    "kaiming_normal_": "KaimingNormal(gain=2**0.5)",
    "orthogonal_": "Orthogonal(gain)",
}

GROUPS: Final = "`opt.group(predicate, lr_scale=, weight_decay=)` gives some their own settings"

_OPTIM_NAMES: Final = for_each_name(
    {
        "lr_scheduler": (
            "pass a function of the step as `lr=`, such as `optim.cosine(1e-3, steps)`, "
            "`optim.warmup` or `optim.step_decay`, or assign `opt.lr`"
        ),
        "swa_utils": "use `optim.ema_update(average, model, decay=)`",
        "Adadelta Adafactor Adagrad Adamax NAdam RAdam SparseAdam": (
            "the optimizers are SGD, Adam, AdamW, RMSprop and LBFGS"
        ),
    }
)
OPTIM_METHODS: Final = for_each_name(
    {
        "zero_grad": "leave it out, and write `opt.step(loss.backward())`",
        "param_groups add_param_group": f"`opt.lr` is the learning rate, and {GROUPS}",
        "state": "use `.state_dict()`",
    }
)
OPTIM_KEYWORDS: Final = for_each_name(
    {
        "params": "pass the model itself, as in `optim.Adam(model)`",
        "fused foreach capturable": "`@tt.compile` on the step fuses the update",
    }
)
OPTIM_USAGE: Final = {"step": "write `opt.step(loss.backward())`, since gradients are a value"}
_DATA_NAMES: Final = for_each_name(
    {
        "DataLoader Dataset TensorDataset": (
            "use `tt.data.batches(x, y, size=64, shuffle=True)`, over tensors or a dataset"
        ),
        "random_split Subset": "index with `order = tt.randperm(len(x))`, as in `x[order[:800]]`",
        "pad_sequence": "use `tt.data.pad_sequences`",
    }
)
_DISTRIBUTION_NAMES: Final = for_each_name(
    {
        "Independent": "sum `log_prob` and `entropy` over the axes of one event",
        "TransformedDistribution LogNormal transforms": (
            "transform the draws, and subtract the log-determinant from the base's `log_prob`"
        ),
        "MixtureSameFamily": (
            "add the log-weights to each component's `log_prob`, and take `logsumexp` over them"
        ),
        "Exponential": "use `Gamma(1.0, rate)`",
        "OneHotCategorical": "use `Categorical`, and `tt.data.one_hot` on its draws",
        "kl": "use `kl_divergence(p, q)`",
    }
)
FILE_USAGE: Final = {
    "load": "`tt.load(path, model)` fills a model, and `tt.load_tensors(path)` gives a dict",
}


def for_name(module: str, name: str, is_method: bool = False) -> str | None:
    """What to write for a name that one of the package's modules lacks."""
    if module == "typedtensor":
        return for_function(name, is_method)
    if module == "typedtensor.nn":
        return _NN_NAMES.get(name) or for_function(name, is_method)
    if module == "typedtensor.data":
        return _DATA_NAMES.get(name)
    if module == "typedtensor.distributions":
        return _DISTRIBUTION_NAMES.get(name)
    if module == "typedtensor.linalg":
        return LINALG.get(name)
    if module == "typedtensor.optim":
        return _OPTIM_NAMES.get(name)
    return _for_initializer(name) if module == "typedtensor.nn.init" else None


def _for_initializer(name: str) -> str | None:
    if name in _INITIALIZERS:
        return (
            f"with `fill = nn.init.{_INITIALIZERS[name]}`, give the layer `weight_init=fill`, "
            "or write `w.assign(fill.init(*w.shape))`"
        )
    return "it is `2**0.5` for ReLU, and `5 / 3` for tanh" if name == "calculate_gain" else None
